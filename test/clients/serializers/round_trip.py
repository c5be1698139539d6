"""Sends and reads records with each of Confluent's serializers, and prints what came back as JSON."""
import json
import sys

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict

bootstrap, url = sys.argv[1:]

# What protoc makes of two files, the second of which imports the first.
FILES = [
    """name: "customer.proto" package: "shop" syntax: "proto3"
    message_type { name: "Customer" field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }""",
    """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: "customer.proto" dependency: "google/protobuf/timestamp.proto"
    message_type { name: "Unused" }
    message_type { name: "Order"
      field { name: "id" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL }
      field { name: "customer" number: 2 type: TYPE_MESSAGE type_name: ".shop.Customer" label: LABEL_OPTIONAL }
      field { name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL } }""",
]
pool = descriptor_pool.Default()
for text in FILES:
    pool.AddSerializedFile(text_format.Parse(text, FileDescriptorProto()).SerializeToString())
Order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
ORDER = Order(id=7, customer={"name": "Zoë"}, at=timestamp_pb2.Timestamp(seconds=60))

AVRO = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}
JSON = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}


def registry():
    """A client that has cached nothing."""
    return SchemaRegistryClient({"url": url})


producer = Producer({"bootstrap.servers": bootstrap, "compression.type": "zstd"})
consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "serializers", "fetch.wait.max.ms": 10})


def send(topic, value):
    errors = []
    producer.produce(topic, value, partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    return errors[0] and errors[0].name()


def round_trip(topic, serializer_with, deserializer, value):
    context = SerializationContext(topic, MessageField.VALUE)
    registering, looking_up = (serializer_with({"auto.register.schemas": each}) for each in (True, False))
    payload = registering(value, context)
    assert looking_up(value, context) == payload
    assert send(topic, payload[:-1]) == "INVALID_RECORD"
    assert send(topic, payload) is None
    consumer.assign([TopicPartition(topic, 0, 0)])
    return deserializer(consumer.poll(120).value(), context)


results = {
    "avro": round_trip(
        "py-avro", lambda conf: AvroSerializer(registry(), json.dumps(AVRO), conf=conf), AvroDeserializer(registry()), {"id": 7}
    ),
    "json": round_trip(
        "py-json",
        lambda conf: JSONSerializer(json.dumps(JSON), registry(), conf=conf),
        JSONDeserializer(None, schema_registry_client=registry()),
        {"id": 7},
    ),
    "protobuf": MessageToDict(
        round_trip(
            "py-protobuf",
            lambda conf: ProtobufSerializer(Order, registry(), conf),
            ProtobufDeserializer(Order, schema_registry_client=registry()),
            ORDER,
        )
    ),
}
try:
    registry().register_schema("py-avro-value", Schema('"string"', "AVRO"))
except SchemaRegistryError as error:
    results["incompatible"] = error.http_status_code
consumer.close()
print(json.dumps(results))
