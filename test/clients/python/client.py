"""Runs confluent-kafka, with its default settings, and prints what it saw as JSON.

Arguments: the broker, and a name for the topic and the group.
"""

import json
import sys
import time

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

PARTITIONS = 3
RECORD_COUNT = 30
BASE_TIME_MS = int(time.time() - 3600) * 1000


def result_of(futures):
    (future,) = futures.values()
    return future.result()


def produce(settings, name):
    producer = Producer(settings)
    outcomes = []
    for i in range(RECORD_COUNT):
        producer.produce(
            name,
            key=f"key-{i}",
            value=f"value-{i}",
            partition=i % PARTITIONS,
            timestamp=BASE_TIME_MS + i * 1000,
            on_delivery=lambda error, _: outcomes.append(error),
        )
    producer.flush()
    for error in filter(None, outcomes):
        raise KafkaException(error)


def poll(consumer, count):
    lines = []
    while len(lines) < count:
        record = consumer.poll()
        if record.error():
            raise KafkaException(record.error())
        lines.append(f"{record.partition()} {record.offset()} {record.key().decode()} {record.value().decode()}")
    return lines


def consume(settings, admin, name):
    consumer = Consumer({**settings, "group.id": name, "auto.offset.reset": "earliest"})
    consumer.subscribe([name])
    seen = {"consumed": poll(consumer, RECORD_COUNT)}
    consumer.commit(asynchronous=False)
    seen["members"] = len(result_of(admin.describe_consumer_groups([name])).members)
    committed = consumer.committed([TopicPartition(name, partition) for partition in range(PARTITIONS)])
    seen["committed"] = [partition.offset for partition in committed]

    (position,) = consumer.offsets_for_times([TopicPartition(name, 0, BASE_TIME_MS + 14_000)])
    consumer.seek(position)
    (seen["afterSeek"],) = poll(consumer, 1)
    consumer.close()
    return seen


def partition_count(admin, name):
    return len(admin.list_topics(name).topics[name].partitions)


def administer(admin, name):
    seen = {"startOffset": result_of(admin.delete_records([TopicPartition(name, 0, 4)])).low_watermark}

    change = ConfigEntry("retention.ms", "172800000", incremental_operation=AlterConfigOpType.SET)
    result_of(admin.incremental_alter_configs([ConfigResource("topic", name, incremental_configs=[change])]))
    result_of(admin.create_partitions([NewPartitions(name, 4)]))

    # Apache Kafka's brokers learn of a change a moment after its controller has answered.
    while partition_count(admin, name) == PARTITIONS:
        time.sleep(0.05)
    seen["partitions"] = partition_count(admin, name)
    seen["retentionMs"] = result_of(admin.describe_configs([ConfigResource("topic", name)]))["retention.ms"].value

    result_of(admin.delete_consumer_groups([name]))
    result_of(admin.delete_topics([name]))
    return seen


def main(broker, name):
    settings = {"bootstrap.servers": broker}
    admin = AdminClient(settings)
    result_of(admin.create_topics([NewTopic(name, PARTITIONS, config={"retention.ms": "86400000"})]))
    produce(settings, name)
    print(json.dumps({**consume(settings, admin, name), **administer(admin, name)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
