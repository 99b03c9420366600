// Starts a responder, sends it a request and prints the reply.
// Usage: example-request_reply [ADDRESS]
#include <iostream>

#include "subgate/client.h"

namespace sg = subgate::client;

int main(int argc, char** argv) {
  const auto client = sg::Client::Connect({.address = argc > 1 ? argv[1] : "127.0.0.1:50051"});
  if (!client.ok()) {
    std::cerr << client.status() << "\n";
    return 1;
  }

  const auto responder = (*client)->Respond(
      "greet", [](const sg::Message& request) { return "Hello, " + std::string(request.data()); });

  const auto reply = responder.ok() ? (*client)->Request("greet", "Ada") : responder.status();
  if (!reply.ok()) {
    std::cerr << reply.status() << "\n";
    return 1;
  }
  std::cout << reply->data() << "\n";
}
