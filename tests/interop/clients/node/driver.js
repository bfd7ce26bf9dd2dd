// kafkajs, behind the command line that drivers.py describes.
"use strict";

const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };
const RECORDS_PER_SEND = 1000;
const INTERVAL_MS = 100;

/** @param {string} field */
function decode(field) {
  return field === "-" ? null : Buffer.from(field, "base64");
}

/**
 * @param {string} line
 * @returns {import("kafkajs").Message}
 */
function parse(line) {
  const [key, value, ...rest] = line.split(" ");
  const headers = {};
  for (let i = 0; i < rest.length; i += 2) {
    headers[rest[i]] = decode(rest[i + 1]);
  }
  return { key: decode(key), value: decode(value), headers };
}

/** @param {import("kafkajs").KafkaMessage} message */
function format({ key, value, headers }) {
  const encode = (data) => data?.toString("base64") ?? "-";
  const rest = Object.entries(headers).flatMap(([name, data]) => [name, encode(data)]);
  return [encode(key), encode(value), ...rest].join(" ") + "\n";
}

async function produce(kafka, topic, codec) {
  const messages = readFileSync(0, "ascii").split("\n").slice(0, -1).map(parse);
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (let i = 0; i < messages.length; i += RECORDS_PER_SEND) {
    const some = messages.slice(i, i + RECORDS_PER_SEND);
    await producer.send({ topic, compression: CODECS[codec], messages: some });
  }
  await producer.disconnect();
}

// Its consumer works only in a group. It leaves only between fetches, so these are short.
async function subscribe(kafka, topic, groupId) {
  const timing = { heartbeatInterval: INTERVAL_MS, maxWaitTimeInMs: INTERVAL_MS };
  const consumer = kafka.consumer({ groupId, ...timing });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  return consumer;
}

async function consume(kafka, topic, count) {
  const consumer = await subscribe(kafka, topic, `reader-${process.pid}`);
  let left = Number(count);
  const eachBatch = async ({ batch }) => {
    process.stdout.write(batch.messages.map(format).join(""));
    left -= batch.messages.length;
    if (left <= 0) {
      consumer.disconnect();
    }
  };
  await consumer.run({ eachBatch });
}

async function member(kafka, topic, group) {
  const consumer = await subscribe(kafka, topic, group);
  process.once("SIGTERM", () => consumer.disconnect());
  const eachMessage = async ({ partition, message }) => {
    process.stdout.write(`${partition} ${message.offset}\n`);
  };
  await consumer.run({ eachMessage });
}

function security() {
  const { CLIENT_CA, CLIENT_PEM, CLIENT_MECHANISM, CLIENT_USER, CLIENT_PASSWORD } = process.env;
  const own = CLIENT_PEM ? readFileSync(CLIENT_PEM) : undefined;
  const sasl = { mechanism: CLIENT_MECHANISM, username: CLIENT_USER, password: CLIENT_PASSWORD };
  return {
    ssl: CLIENT_CA ? { ca: readFileSync(CLIENT_CA), key: own, cert: own } : undefined,
    sasl: CLIENT_MECHANISM ? sasl : undefined,
  };
}

const [verb, address, ...rest] = process.argv.slice(2);
// It would log to stdout.
const logCreator = () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`);
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.WARN, logCreator, ...security() });
({ produce, consume, member })[verb](kafka, ...rest);
