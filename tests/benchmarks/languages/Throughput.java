package languages;

import com.google.protobuf.ByteString;
import example.Gateway;
import io.grpc.stub.BlockingClientCall;
import io.subgate.v1.Message;
import io.subgate.v1.PubSubServiceGrpc;
import io.subgate.v1.PublishStreamRequest;
import io.subgate.v1.SubscribeRequest;
import io.subgate.v1.SubscribeResponse;
import java.nio.ByteBuffer;
import java.util.Iterator;
import java.util.concurrent.Semaphore;

/** Measures grpc-java. ../language_rows.py describes the workload. */
final class Throughput {
  private static final String SUBJECT = "bench";
  private static final int SIZE = 128;
  private static final int BATCH = 256;
  private static final int WINDOW = 64;

  private static final Semaphore window = new Semaphore(WINDOW);
  private static long sent;

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, error) -> {
          error.printStackTrace();
          System.exit(1);
        });
    var request = SubscribeRequest.newBuilder().addSubjects(SUBJECT).build();
    var incoming = PubSubServiceGrpc.newBlockingStub(Gateway.connect()).subscribe(request);
    incoming.next();
    new Thread(() -> receive(incoming)).start();

    var outgoing = PubSubServiceGrpc.newBlockingV2Stub(Gateway.connect()).publishStream();
    measureRate(outgoing, Double.parseDouble(args[1]));
    IO.println(measureRate(outgoing, Double.parseDouble(args[2])));
    System.exit(0);
  }

  private static void receive(Iterator<SubscribeResponse> incoming) {
    long received = 0;
    while (true) {
      for (Message message : incoming.next().getMessagesList()) {
        ByteBuffer data = message.getData().asReadOnlyByteBuffer();
        if (data.remaining() != SIZE || data.getLong() != received) {
          throw new IllegalStateException("message " + received + " is missing or corrupt");
        }
        if (++received % BATCH == 0) {
          window.release();
        }
      }
    }
  }

  private static double measureRate(
      BlockingClientCall<PublishStreamRequest, ?> outgoing, double seconds) throws Exception {
    final long first = sent;
    long start = System.nanoTime();
    var payload = ByteBuffer.allocate(SIZE);
    while (System.nanoTime() - start < seconds * 1e9) {
      window.acquire();
      var batch = PublishStreamRequest.newBuilder();
      for (int i = 0; i < BATCH; i++) {
        var data = ByteString.copyFrom(payload.putLong(0, sent++).array());
        batch.addMessages(Message.newBuilder().setSubject(SUBJECT).setData(data));
      }
      outgoing.write(batch.build());
    }
    window.acquire(WINDOW);
    window.release(WINDOW);
    return (sent - first) * 1e9 / (System.nanoTime() - start);
  }
}
