#include "server/durable/records.h"

#include <algorithm>
#include <iterator>

namespace subgate::durable {

BacklogRow BacklogChange::MergeInto(const BacklogRow& stored) const {
  BacklogRow merged{.publish_time = stored.publish_time};
  merged.messages.reserve(stored.messages.size());
  // For equal indexes, set_union() takes the element of its first range.
  std::ranges::set_union(row.messages, stored.messages, std::back_inserter(merged.messages), {},
                         &MessageMetadata::index, &MessageMetadata::index);
  std::erase_if(merged.messages, [this](const MessageMetadata& message) {
    return std::ranges::binary_search(removed_indexes, message.index);
  });
  return merged;
}

}  // namespace subgate::durable
