// The MetadataStore in the embedded database. Each call runs as a job on the storage thread.
#pragma once

#include <memory>

#include "server/backends/embedded/embedded_storage.h"
#include "server/broker/metadata_store.h"

namespace subgate::embedded {

std::unique_ptr<MetadataStore> NewEmbeddedMetadataStore(EmbeddedStorage& storage);

}  // namespace subgate::embedded
