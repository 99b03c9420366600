// Publishes two orders and a duplicate to a durable subscription, and then consumes them.
// Usage: example-durable_worker [ADDRESS]
#include <iostream>

#include "subgate/admin.h"
#include "subgate/client.h"

namespace sg = subgate::client;

sg::Verdict Bill(const sg::Message& order) {
  if (order.data().empty()) return sg::Verdict::Reject("the order is empty");
  std::cout << "billed " << order.data() << "\n";
  return sg::Verdict::Ack();
}

absl::Status BillOrders(sg::Client& client) {
  sg::Admin admin(client);
  const auto durable = admin.CreateDurable({.name = "example-billing", .subjects = {"example.>"}});
  if (!durable.ok()) return durable.status();

  // The deduplication window is two minutes, so each run uses distinct ids.
  const std::string run = absl::FormatTime(absl::Now());
  for (const std::string order : {"tea", "tea", "cake"}) {
    const auto result =
        client.PublishConfirmed({.subject = "example.orders", .data = order, .id = run + order},
                                {.require = sg::Require::kStorage});
    if (!result.ok()) return result.status();
    std::cout << (result->duplicate ? "duplicate " : "stored ") << order << "\n";
  }

  auto worker = client.Consume({.durable = "example-billing", .max_messages = 2}, Bill);
  absl::Status status = worker.ok() ? worker->Wait() : worker.status();
  status.Update(admin.DeleteDurable("example-billing"));
  return status;
}

int main(int argc, char** argv) {
  const auto client = sg::Client::Connect({.address = argc > 1 ? argv[1] : "127.0.0.1:50051"});
  const absl::Status status = client.ok() ? BillOrders(**client) : client.status();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
