// kafkajs, behind the command line that drivers.py describes. It only produces, because its
// consumer works only in a group.
"use strict";

const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };
const RECORDS_PER_SEND = 1000;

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

async function main() {
  const [verb, address, topic, codec] = process.argv.slice(2);
  if (verb !== "produce") {
    throw new Error(`unknown verb ${verb}`);
  }
  const messages = readFileSync(0, "ascii").split("\n").slice(0, -1).map(parse);
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.WARN });
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (let i = 0; i < messages.length; i += RECORDS_PER_SEND) {
    const some = messages.slice(i, i + RECORDS_PER_SEND);
    await producer.send({ topic, compression: CODECS[codec], messages: some });
  }
  await producer.disconnect();
}

main();
