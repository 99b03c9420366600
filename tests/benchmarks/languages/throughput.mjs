// grpc-js with the TypeScript examples' stubs. ../language_rows.py describes the workload.
import { EventEmitter, once } from "node:events";
import { connect } from "../../../client/examples/typescript/src/gateway.ts";
import * as pb from "../../../client/examples/typescript/src/gen/subgate/v1/pubsub.ts";

const subject = "bench";
const SIZE = 128;
const BATCH = 256;
const WINDOW = 64;

const channelOptions = { "grpc.use_local_subchannel_pool": 1 };
const incoming = connect(channelOptions).subscribe(
  pb.SubscribeRequest.create({ subjects: [subject] }),
);
await once(incoming, "data");
const outgoing = connect(channelOptions).publishStream();

let sent = 0;
let received = 0;
const progress = new EventEmitter();
incoming.on("data", ({ messages }) => {
  for (const { data } of messages) {
    if (data.length !== SIZE || data.readDoubleLE() !== received) {
      throw new Error(`message ${received} is missing or corrupt`);
    }
    received++;
  }
  progress.emit("received");
});

async function measureRate(seconds) {
  const first = sent;
  const start = performance.now();
  while (performance.now() - start < seconds * 1000) {
    while (sent - received >= WINDOW * BATCH) await once(progress, "received");
    const batch = pb.PublishStreamRequest.create();
    for (let i = 0; i < BATCH; i++) {
      const data = Buffer.allocUnsafe(SIZE).fill(0);
      data.writeDoubleLE(sent++);
      batch.messages.push(pb.Message.create({ subject, data }));
    }
    outgoing.write(batch);
  }
  while (received < sent) await once(progress, "received");
  return ((sent - first) * 1000) / (performance.now() - start);
}

await measureRate(Number(process.argv[3]));
process.stdout.write(`${await measureRate(Number(process.argv[4]))}\n`, () => process.exit());
