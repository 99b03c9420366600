package example;

import io.grpc.ChannelCredentials;
import io.grpc.Context;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import io.subgate.v1.Message;
import io.subgate.v1.Notice;
import io.subgate.v1.PubSubServiceGrpc;
import io.subgate.v1.PubSubServiceGrpc.PubSubServiceBlockingStub;
import io.subgate.v1.SubscribeRequest;
import java.io.File;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Shared by the examples: connection setup and automatic resubscription. */
public final class Gateway {
  /** Permanent errors, which a retry cannot fix. */
  private static final Set<Status.Code> PERMANENT_ERRORS =
      Set.of(
          Status.Code.FAILED_PRECONDITION,
          Status.Code.INVALID_ARGUMENT,
          Status.Code.NOT_FOUND,
          Status.Code.PERMISSION_DENIED,
          Status.Code.UNAUTHENTICATED,
          Status.Code.UNIMPLEMENTED);

  private final ManagedChannel channel;

  private Gateway(ManagedChannel channel) {
    this.channel = channel;
  }

  /** The body of an example program. */
  interface Main {
    void run(Gateway gateway) throws InterruptedException;
  }

  /** Reads SUBGATE_SERVER, SUBGATE_TOKEN and SUBGATE_TLS_CA. */
  public static ManagedChannel connect() throws IOException {
    String ca = getSetting("SUBGATE_TLS_CA", "");
    ChannelCredentials transport =
        ca.isEmpty()
            ? InsecureChannelCredentials.create()
            : TlsChannelCredentials.newBuilder().trustManager(new File(ca)).build();
    var headers = new Metadata();
    String token = getSetting("SUBGATE_TOKEN", "");
    if (!token.isEmpty()) {
      headers.put(key("authorization"), "Bearer " + token);
    }
    return Grpc.newChannelBuilder(getSetting("SUBGATE_SERVER", "127.0.0.1:50051"), transport)
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        .keepAliveTime(30, TimeUnit.SECONDS) // Detects a half-open connection.
        .build();
  }

  /** Runs a program, and exits with a message if a call fails. */
  static void run(Main main) throws IOException, InterruptedException {
    ManagedChannel channel = connect();
    try {
      main.run(new Gateway(channel));
    } catch (StatusRuntimeException error) {
      System.err.println(describe(error));
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }

  static void usage(String text) {
    System.err.println("Usage: " + text);
    System.exit(2);
  }

  /** A stub for one unary call: its deadline starts now. */
  PubSubServiceBlockingStub stub() {
    return PubSubServiceGrpc.newBlockingStub(channel).withDeadlineAfter(30, TimeUnit.SECONDS);
  }

  /** Passes each batch to the handler. Resubscribes if the stream or a handler's call fails. */
  void subscribe(SubscribeRequest request, Consumer<List<Message>> handler)
      throws InterruptedException {
    for (long delay = 100; ; delay = Math.min(2 * delay, 5000)) {
      // Leaving this context cancels the stream.
      Context.CancellableContext context = Context.current().withCancellation();
      Context outer = context.attach();
      try {
        var stream = PubSubServiceGrpc.newBlockingStub(channel).subscribe(request);
        while (stream.hasNext()) {
          var response = stream.next();
          if (response.getMessagesCount() > 0) {
            handler.accept(response.getMessagesList());
          } else if (response.getNotice().getKind() == Notice.Kind.KIND_SUBSCRIBED) {
            System.err.println("subscribed");
            delay = 100;
          }
        }
      } catch (StatusRuntimeException error) {
        if (PERMANENT_ERRORS.contains(error.getStatus().getCode())) {
          throw error;
        }
        System.err.println("subscribing again after " + describe(error));
      } finally {
        context.detachAndCancel(outer, null);
      }
      Thread.sleep(ThreadLocalRandom.current().nextLong(delay / 2, delay));
    }
  }

  /** Formats the error reason, or the status code if there is none, and the message. */
  private static String describe(StatusRuntimeException error) {
    Status status = error.getStatus();
    Metadata trailers = error.getTrailers();
    String reason = trailers == null ? null : trailers.get(key("subgate-reason"));
    String cause = status.getCause() == null ? "" : ": " + status.getCause().getMessage();
    return (reason == null ? status.getCode() : reason) + ": " + status.getDescription() + cause;
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  private static String getSetting(String name, String fallback) {
    String value = System.getenv(name);
    return value == null || value.isBlank() ? fallback : value.strip();
  }
}
