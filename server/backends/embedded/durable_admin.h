// The Durables interface of a DurableEngine. Its blocking calls run as jobs on the storage thread.
#pragma once

#include <memory>

#include "server/backends/embedded/embedded_storage.h"
#include "server/broker/durables.h"

namespace subgate::embedded {

std::unique_ptr<Durables> NewDurableAdmin(EmbeddedStorage& storage);

}  // namespace subgate::embedded
