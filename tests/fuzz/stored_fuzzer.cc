// The store's rows and blocks, and ack ids. Whatever is read must be written and read back the
// same.
#include "server/backends/embedded/block.h"
#include "server/backends/embedded/rows.h"
#include "server/durable/ack_id.h"
#include "tests/fuzz/entry.h"

namespace subgate {
namespace {

// The row as it would be written, if `encoded` is one.
template <typename Row>
std::optional<std::string> Rewrite(std::string_view encoded) {
  Row row;
  embedded::Decoder decoder(encoded);
  embedded::Coding<Row>::Fields(row, decoder);
  if (!decoder.succeeded()) return std::nullopt;
  std::string written;
  embedded::Encoder encoder(written);
  embedded::Coding<Row>::Fields(std::as_const(row), encoder);
  return written;
}

template <typename Row>
void CheckRow(std::string_view input) {
  if (const std::optional<std::string> written = Rewrite<Row>(input)) {
    ASSERT_EQ(Rewrite<Row>(*written), written);
  }
}

void CheckBlock(std::string_view input) {
  const auto block = embedded::Block::Parse(std::string(input));
  if (block == nullptr) return;
  embedded::BlockWriter writer;
  for (uint32_t i = 0; i < embedded::kMaxBlockMessages; ++i) {
    if (!block->message(i).empty()) writer.Add(i, block->message(i));
  }
  ASSERT_TRUE(block->message(embedded::kMaxBlockMessages).empty());
  const auto copy = embedded::Block::Parse(std::move(writer).Finish(block->durables()));
  ASSERT_NE(copy, nullptr);
  ASSERT_EQ(copy->durables(), block->durables());
  for (size_t i = 0; i < embedded::kMaxBlockMessages; ++i) {
    ASSERT_TRUE(copy->message(i) == block->message(i));
  }
}

void CheckAckId(std::string_view input) {
  if (const auto id = durable::AckId::Parse(input)) {
    std::string written(durable::AckId::kSize, 0);
    id->Write(written.data());
    ASSERT_EQ(written, input);
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  for (const auto check : {CheckRow<embedded::TotalsRow>, CheckRow<embedded::SettingsRow>,
                           CheckRow<embedded::CountsRow>, CheckRow<embedded::BacklogRow>,
                           CheckRow<embedded::DeadLetterRow>, CheckRow<embedded::BlockUsageRow>,
                           CheckRow<embedded::CompactionCandidate>, CheckBlock, CheckAckId}) {
    check(input);
  }
}

}  // namespace subgate
