package example;

import com.google.protobuf.ByteString;
import io.grpc.Status;
import io.subgate.v1.Message;
import io.subgate.v1.PublishRequest;
import io.subgate.v1.ResponderError;
import io.subgate.v1.SubscribeRequest;
import java.util.List;

/** Replies to requests with a greeting. Instances share them through a queue group. */
public final class Reply {
  /** Takes SUBJECT. */
  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      Gateway.usage("Reply SUBJECT");
    }
    var request =
        SubscribeRequest.newBuilder().addSubjects(args[0]).setQueueGroup("greeters").build();
    Gateway.run(gateway -> gateway.subscribe(request, messages -> sendReplies(gateway, messages)));
  }

  private static void sendReplies(Gateway gateway, List<Message> messages) {
    // Plain publishes arrive here too. Only requests have an expire time.
    var replies = messages.stream().filter(Message::hasExpireTime).map(Reply::greet).toList();
    gateway.stub().publish(PublishRequest.newBuilder().addAllMessages(replies).build());
  }

  private static Message greet(Message request) {
    var reply = Message.newBuilder().setSubject(request.getReplyTo());
    ByteString name = request.getData();
    if (name.isEmpty() || name.size() > 100) {
      var error =
          ResponderError.newBuilder()
              .setCode(Status.Code.INVALID_ARGUMENT.value())
              .setMessage("a name has 1 to 100 bytes");
      return reply.setError(error).build();
    }
    return reply.setData(ByteString.copyFromUtf8("hello, ").concat(name)).build();
  }
}
