package example;

import io.subgate.v1.AckChange;
import io.subgate.v1.AckRequest;
import io.subgate.v1.Message;
import io.subgate.v1.SubscribeRequest;
import java.util.List;

/** Consumes a durable subscription, which is created on first use. */
public final class Consume {
  /** Takes DURABLE [PATTERN...]. */
  public static void main(String[] args) throws Exception {
    if (args.length < 1) {
      Gateway.usage("Consume DURABLE [PATTERN...]");
    }
    var patterns = List.of(args).subList(1, args.length);
    var request =
        SubscribeRequest.newBuilder().setDurable(args[0]).addAllSubjects(patterns).build();
    Gateway.run(gateway -> gateway.subscribe(request, messages -> process(gateway, messages)));
  }

  private static void process(Gateway gateway, List<Message> messages) {
    var ack = AckRequest.newBuilder();
    for (Message message : messages) {
      if (!message.getData().isEmpty()) {
        IO.println(message.getSubject() + ": " + message.getData().toStringUtf8());
        ack.addAckIds(message.getAckId());
      } else {
        // ACTION_REJECT makes it a dead letter. ACTION_NACK would schedule a retry.
        ack.addChangesBuilder()
            .setAckId(message.getAckId())
            .setAction(AckChange.Action.ACTION_REJECT)
            .setReason("it is empty");
      }
    }
    // Acknowledge after processing, since unacknowledged messages are redelivered.
    for (var failure : gateway.stub().ack(ack.build()).getFailuresList()) {
      System.err.println("not settled: " + failure.getError().getMessage());
    }
  }
}
