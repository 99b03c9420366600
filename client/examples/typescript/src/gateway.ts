// Shared by the examples: connection setup and automatic resubscription.
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import * as grpc from "@grpc/grpc-js";
import * as pb from "./gen/subgate/v1/pubsub.ts";

// Sent with every call. gRPC's own call credentials would work only with TLS.
export const metadata = new grpc.Metadata();
const token = process.env.SUBGATE_TOKEN?.trim();
if (token) metadata.set("authorization", `Bearer ${token}`);

// Permanent errors, which a retry cannot fix.
const final = new Set([
  grpc.status.FAILED_PRECONDITION,
  grpc.status.INVALID_ARGUMENT,
  grpc.status.NOT_FOUND,
  grpc.status.PERMISSION_DENIED,
  grpc.status.UNAUTHENTICATED,
  grpc.status.UNIMPLEMENTED,
]);

export function connect(options: grpc.ClientOptions = {}): pb.PubSubServiceClient {
  const ca = process.env.SUBGATE_TLS_CA;
  return new pb.PubSubServiceClient(
    process.env.SUBGATE_SERVER || "127.0.0.1:50051",
    ca ? grpc.credentials.createSsl(readFileSync(ca)) : grpc.credentials.createInsecure(),
    { "grpc.keepalive_time_ms": 30_000, ...options }, // Detects a half-open connection.
  );
}

type Unary<Request, Response> = (
  request: Request,
  metadata: grpc.Metadata,
  options: grpc.CallOptions,
  done: (error: grpc.ServiceError | null, response: Response) => void,
) => unknown;

/** Makes a unary call with the token and a deadline, as a promise. */
export function call<Request, Response>(method: Unary<Request, Response>, request: Request) {
  return new Promise<Response>((resolve, reject) => {
    method(request, metadata, { deadline: Date.now() + 30_000 }, (error, response) =>
      error ? reject(error) : resolve(response),
    );
  });
}

function isFailedCall(error: unknown): error is grpc.ServiceError {
  return error instanceof Error && "metadata" in error;
}

/** Formats the error reason, or the status code if there is none, and the message. */
function describe(error: grpc.ServiceError): string {
  const [reason = grpc.status[error.code]] = error.metadata.get("subgate-reason");
  return `${reason.toString()}: ${error.details}`;
}

export function usage(text: string): never {
  console.error(`Usage: ${text}`);
  process.exit(2);
}

/** Calls `main` with a client, and exits with a message if a call fails. */
export async function run(main: (client: pb.PubSubServiceClient) => Promise<void>) {
  const client = connect();
  try {
    await main(client);
  } catch (error) {
    if (!isFailedCall(error)) throw error;
    console.error(describe(error));
    process.exitCode = 1;
  } finally {
    client.close();
  }
}

/** Passes each batch to `handle`. Resubscribes if the stream or a call in `handle` fails. */
export async function subscribe(
  client: pb.PubSubServiceClient,
  request: Partial<pb.SubscribeRequest>,
  handle: (messages: pb.Message[]) => void | Promise<void>,
): Promise<never> {
  for (let delay = 100; ; delay = Math.min(2 * delay, 5000)) {
    const stream = client.subscribe(pb.SubscribeRequest.create(request), metadata);
    try {
      for await (const { messages, notice } of stream as AsyncIterable<pb.SubscribeResponse>) {
        if (messages.length > 0) {
          await handle(messages);
        } else if (notice?.kind === pb.Notice_Kind.KIND_SUBSCRIBED) {
          console.error("subscribed");
          delay = 100;
        }
      }
    } catch (error) {
      if (!isFailedCall(error) || final.has(error.code)) throw error;
      console.error(`subscribing again after ${describe(error)}`);
    } finally {
      stream.cancel();
    }
    await setTimeout((delay * (1 + Math.random())) / 2);
  }
}
