// Controls tcmalloc. Under a sanitizer, which replaces it, all sizes are zero.
#pragma once

#include <cstddef>

namespace subgate::heap {

// Releases free pages until the heap's resident size is at most `limit`, if possible. Returns the
// resident size.
size_t ShrinkTo(size_t limit);

// Returns the size of the calling thread's cache of freed objects. They are spread over otherwise
// free pages, so they can keep many more bytes resident.
size_t GetThreadCacheBytes();
void ReleaseThreadCache();

// Returns free memory to the system. tcmalloc does so only when more memory is freed, and therefore
// never after a burst has ended.
class Trimmer {
 public:
  // Call it a few times a second. It releases a part of the memory that was also free at the
  // previous call, so that a steady load keeps the pages that it reuses.
  void Trim();

 private:
  size_t previous_free_bytes_ = 0;
};

}  // namespace subgate::heap
