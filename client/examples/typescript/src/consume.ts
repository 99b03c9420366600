// Consumes a durable subscription, which is created on first use.
import { call, run, subscribe, usage } from "./gateway.ts";
import { AckChange, AckChange_Action, AckRequest } from "./gen/subgate/v1/pubsub.ts";

const [durable, ...subjects] = process.argv.slice(2);
if (!durable) usage("consume DURABLE [PATTERN...]");

await run((client) =>
  subscribe(client, { durable, subjects }, async (messages) => {
    const ack = AckRequest.create();
    for (const { subject, data, ackId } of messages) {
      if (data.length > 0) {
        console.log(`${subject}: ${data.toString()}`);
        ack.ackIds.push(ackId);
      } else {
        // ACTION_REJECT makes it a dead letter. ACTION_NACK would schedule a retry.
        const action = AckChange_Action.ACTION_REJECT;
        ack.changes.push(AckChange.create({ ackId, action, reason: "it is empty" }));
      }
    }
    // Acknowledge after processing, since unacknowledged messages are redelivered.
    const { failures } = await call(client.ack.bind(client), ack);
    for (const { error } of failures) console.error(`not settled: ${error?.message}`);
  }),
);
