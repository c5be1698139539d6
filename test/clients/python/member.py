"""One member of a KIP-848 group, until standard input closes. It prints what test/clients/java/GroupMember.java does.

Arguments: the broker, and a name for the topic and the group.
"""

import select
import sys

from confluent_kafka import Consumer, KafkaException


def teller(event):
    def tell(_, partitions):
        for each in partitions:
            print(event, each.partition, flush=True)

    return tell


def main(broker, name):
    consumer = Consumer(
        {"bootstrap.servers": broker, "group.id": name, "group.protocol": "consumer", "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([f"^{name}"], on_assign=teller("assigned"), on_revoke=teller("revoked"), on_lost=teller("lost"))
    while not select.select([sys.stdin], [], [], 0)[0]:
        record = consumer.poll(0.1)
        if record is None:
            continue
        if record.error():
            raise KafkaException(record.error())
        print("got", record.value().decode(), flush=True)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
