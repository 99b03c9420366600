#include "server/frontends/grpc/response_buffer.h"

#include <utility>

#include "server/util/check.h"
#include "wire/fields.h"

namespace subgate {

char* ResponseBuffer::AppendItem(size_t size) {
  const size_t field_size = wire::BytesFieldSize(size);
  if (empty() || responses_.back().size() + field_size > kMaxResponseBytes) {
    responses_.emplace_back();
    responses_.back().reserve(last_response_size_ + last_response_size_ / 4);
  }
  size_bytes_ += field_size;
  if (size_bytes_ > charged_bytes_ + kMaxResponseBytes) {
    budget_.Charge(size_bytes_ - charged_bytes_);
    charged_bytes_ = size_bytes_;
  }
  std::string& response = responses_.back();
  const size_t offset = response.size();
  response.resize(offset + field_size);
  return wire::WriteBytesPrefix(&response[offset], 1, size);
}

std::string ResponseBuffer::PopResponse() {
  SUBGATE_DCHECK(!empty());
  std::string response = std::move(responses_.front());
  responses_.pop_front();
  last_response_size_ = response.size();
  size_bytes_ -= response.size();
  if (charged_bytes_ > size_bytes_) {
    budget_.Refund(charged_bytes_ - size_bytes_);
    charged_bytes_ = size_bytes_;
  }
  return response;
}

}  // namespace subgate
