#include "server/util/heap.h"

#ifdef SUBGATE_TCMALLOC
#include <gperftools/malloc_extension.h>
#endif

#include <algorithm>
#include <utility>

namespace subgate::heap {

#ifdef SUBGATE_TCMALLOC

namespace {

size_t GetProperty(const char* name) {
  size_t value = 0;
  MallocExtension::instance()->GetNumericProperty(name, &value);
  return value;
}

}  // namespace

size_t ShrinkTo(size_t limit) {
  const auto get_resident_bytes = [] { return GetProperty("generic.total_physical_bytes"); };
  const size_t before = get_resident_bytes();
  if (before <= limit) return before;
  MallocExtension::instance()->ReleaseToSystem(before - limit);
  return get_resident_bytes();
}

size_t GetThreadCacheBytes() { return MallocExtension::instance()->GetThreadCacheSize(); }

void ReleaseThreadCache() { MallocExtension::instance()->MarkThreadIdle(); }

void Trimmer::Trim() {
  constexpr size_t kKeptBytes = size_t{8} << 20;
  // Other threads wait for the allocator meanwhile.
  constexpr size_t kMaxStepBytes = size_t{64} << 20;
  const size_t free_bytes = GetProperty("tcmalloc.pageheap_free_bytes");
  const size_t unused = std::min(free_bytes, std::exchange(previous_free_bytes_, free_bytes));
  if (unused <= kKeptBytes) return;
  MallocExtension::instance()->ReleaseToSystem(std::min(unused / 8, kMaxStepBytes));
}

#else

size_t ShrinkTo(size_t /*limit*/) { return 0; }
size_t GetThreadCacheBytes() { return 0; }
void ReleaseThreadCache() {}
void Trimmer::Trim() {}

#endif

}  // namespace subgate::heap
