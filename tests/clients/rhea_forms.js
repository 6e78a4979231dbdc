// Publishes x-delay over AMQP 1.0 to an address, and prints the message count.
import { once } from "node:events";

import rhea from "rhea";

const { wrap_long, wrap_ulong, wrap_double } = rhea.types;
// The expected outcome of each form, or one outcome for all.
const outcomes = process.argv[3].split(",");
const sections = process.argv.slice(4);
const forms = sections.flatMap((section) => [100, wrap_long(100), wrap_ulong(100), wrap_double(100), "100"].map((value) => [section, value]));

const { hostname, port, username, password, pathname } = new URL(process.env.AMQP_URL);
const vhost = decodeURIComponent(pathname.slice(1));
const connection = rhea.connect({ host: hostname, port, username, password, hostname: `vhost:${vhost}`, reconnect: false });
const sender = connection.open_sender(process.argv[2]);
await once(sender, "sendable");
for (const [index, [section, value]] of forms.entries()) {
  const body = JSON.stringify({ form: `${section} ${index}`, expected: outcomes[index % outcomes.length], sent: Date.now() });
  sender.send({ durable: true, [section]: { "x-delay": value }, body: rhea.message.data_section(Buffer.from(body)) });
  await once(sender, "accepted");
}
connection.close();
console.log(forms.length);
