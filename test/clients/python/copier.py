"""Copies one topic to another in transactions, a quarter of which it aborts and does again.

It prints each verdict, and exits at the first failure. Arguments: the brokers and the two topics; the second also names
the group and the producer.
"""

import random
import sys

from confluent_kafka import Consumer, Producer, TopicPartition


def copy(producer, consumer, records, target):
    producer.begin_transaction()
    ends = {}
    for record in records:
        producer.produce(target, key=record.key(), value=record.value(), partition=record.partition())
        ends[record.partition()] = TopicPartition(record.topic(), record.partition(), record.offset() + 1)
    producer.send_offsets_to_transaction(list(ends.values()), consumer.consumer_group_metadata())
    producer.flush()
    if random.random() < 0.25:
        producer.abort_transaction()
        return "abort"
    producer.commit_transaction()
    return "commit"


def main(brokers, source, target):
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": target})
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": target,
            "group.instance.id": "only",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }
    )
    producer.init_transactions()
    consumer.subscribe([source])
    while True:
        records = [record for record in consumer.consume(500, 0.1) if not record.error()]
        verdict = None
        while records and verdict != "commit":
            verdict = copy(producer, consumer, records, target)
            print(verdict, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
