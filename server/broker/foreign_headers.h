// Converts the headers of Kafka, NATS and HTTP, which may repeat a name and contain any bytes, to a
// message's map of UTF-8 strings.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "wire/message.h"

namespace subgate {

// Encodes a value that is not UTF-8 as base64 under a name that ends in "-bin", and joins the
// values of one name with ", ". The names must be UTF-8. `storage` owns the new strings.
void NormalizeForeignHeaders(std::vector<wire::Header>& headers, std::deque<std::string>& storage);

}  // namespace subgate
