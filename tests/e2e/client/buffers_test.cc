#include "client/cpp/src/buffers.h"

#include <gtest/gtest.h>

#include <random>

namespace subgate::client {
namespace {

TEST(ResponseReaderTest, ReadsSameFieldsForAnySliceBoundaries) {
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    WriteBuffer buffer;
    std::vector<std::string> written;
    for (size_t remaining = random() % 20; remaining > 0; --remaining) {
      char* const output = buffer.Reserve(20'000);
      if (random() % 4 == 0) {
        const uint64_t value = uint64_t{random()} << random() % 32;
        buffer.Commit(wire::WriteVarintField(output, 2, value));
        written.push_back(std::to_string(value));
      } else {
        written.emplace_back(random() % (random() % 8 == 0 ? 18'000 : 200), 'a' + remaining);
        buffer.Commit(wire::WriteBytesField(output, 1, written.back()));
      }
    }
    const grpc::Slice whole = buffer.Release();
    std::vector<grpc::Slice> chunks;
    const size_t max_chunk_size = size_t{2} << random() % 12;
    for (size_t offset = 0; offset < whole.size(); offset += chunks.back().size()) {
      chunks.push_back(
          whole.sub(offset, std::min(whole.size(), offset + random() % max_chunk_size)));
    }

    ResponseReader reader(grpc::ByteBuffer(chunks.data(), chunks.size()));
    std::vector<std::string> read;
    for (wire::Field field; reader.Next(field);) {
      read.push_back(field.tag == wire::VarintTag(2) ? std::to_string(field.value)
                                                     : std::string(field.bytes));
    }
    ASSERT_EQ(read, written) << "round " << round;
  }
}

TEST(ResponseReaderTest, StopsAtTruncatedField) {
  const std::vector<grpc::Slice> chunks = {grpc::Slice(std::string("\x0a\x01x\x0a\x7f")),
                                           grpc::Slice(std::string("short"))};
  ResponseReader reader(grpc::ByteBuffer(chunks.data(), chunks.size()));
  wire::Field field;
  ASSERT_TRUE(reader.Next(field));
  EXPECT_EQ(field.bytes, "x");
  EXPECT_FALSE(reader.Next(field));
}

}  // namespace
}  // namespace subgate::client
