package example;

import io.subgate.v1.Message;
import io.subgate.v1.SubscribeRequest;
import java.util.List;

/** Prints the messages that match. */
public final class Subscribe {
  /** Takes PATTERN... */
  public static void main(String[] args) throws Exception {
    if (args.length < 1) {
      Gateway.usage("Subscribe PATTERN...");
    }
    var request = SubscribeRequest.newBuilder().addAllSubjects(List.of(args)).build();
    Gateway.run(gateway -> gateway.subscribe(request, Subscribe::printMessages));
  }

  private static void printMessages(List<Message> messages) {
    for (Message message : messages) {
      IO.println(message.getSubject() + ": " + message.getData().toStringUtf8());
    }
  }
}
