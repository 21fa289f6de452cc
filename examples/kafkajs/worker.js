// A Kafka consumer on kafkajs. It commits a record's offset once eachMessage has returned.
const { Kafka } = require("kafkajs");

const { BROKER_HOST, BROKER_PORT, INPUT_QUEUE, INPUT_GROUP, OUTPUT_QUEUE } = process.env;
const kafka = new Kafka({ brokers: [`${BROKER_HOST}:${BROKER_PORT}`] });
// A fetch waits 5 s by default, and a consumer that is told to stop waits for its fetch.
const consumer = kafka.consumer({ groupId: INPUT_GROUP, maxWaitTimeInMs: 500 });
const producer = kafka.producer();

async function main() {
  await Promise.all([producer.connect(), consumer.connect()]);
  await consumer.subscribe({ topic: INPUT_QUEUE, fromBeginning: true });
  await consumer.run({
    async eachMessage({ message }) {
      const result = JSON.stringify({ done: JSON.parse(message.value).id });
      await producer.send({ topic: OUTPUT_QUEUE, messages: [{ value: result }] });
    },
  });
}

process.once("SIGTERM", async () => {
  await consumer.disconnect();
  await producer.disconnect();
  process.exit();
});

main();
