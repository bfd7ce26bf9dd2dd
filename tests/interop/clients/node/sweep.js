// The sweep that drivers.py describes, for kafkajs. The log must end in a record.
"use strict";

const { Kafka, logLevel } = require("kafkajs");

async function main() {
  const [address, topic, end] = process.argv.slice(3);
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
  const consumer = kafka.consumer({ groupId: "sweep", maxWaitTimeInMs: 5 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let [start, offsets] = [0, []];
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ message }) => {
      offsets.push(message.offset);
      if (Number(message.offset) < end - 1) {
        return;
      }
      process.stdout.write(`${offsets.join(" ")}\n`);
      [start, offsets] = [start + 1, []];
      if (start < end) {
        consumer.seek({ topic, partition: 0, offset: String(start) });
      } else {
        resolve();
      }
    };
    consumer.run({ autoCommit: false, eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

main();
