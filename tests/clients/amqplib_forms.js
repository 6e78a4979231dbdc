// Publishes x-delay as each type that amqplib encodes, and prints the message count.
import amqp from "amqplib";

const numbers = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float", "double"];
const forms = {
  delayed: [100, "100", Buffer.from("100"), ...numbers.map((type) => ({ "!": type, value: 100 }))],
  "delayed by a scheduler": [99.5, { "!": "decimal", value: { places: 1, digits: 1000 } }],
  "not delayed": [null, undefined, -100],
  refused: [true, { "!": "timestamp", value: 100 }, [100], { ms: 100 }, "NaN", 2 ** 40],
};

const connection = await amqp.connect(process.env.AMQP_URL);
const channel = await connection.createConfirmChannel();
for (const [expected, values] of Object.entries(forms)) {
  for (const value of values) {
    const body = JSON.stringify({ form: JSON.stringify(value) ?? "undefined", expected, sent: Date.now() });
    channel.publish(process.argv[2], "key", Buffer.from(body), { headers: { "x-delay": value } });
  }
}
await channel.waitForConfirms();
await connection.close();
console.log(Object.values(forms).flat().length);
