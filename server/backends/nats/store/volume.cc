#include "server/backends/nats/store/volume.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/backends/nats/store/format.h"
#include "server/util/random.h"
#include "server/util/status_macros.h"

namespace subgate::nats::js {
namespace {

constexpr char kListing[] = "listing";
constexpr size_t kPageBytes = size_t{256} << 10;
constexpr size_t kStampRoom = 256;
constexpr absl::Duration kAppendTimeout = absl::Seconds(1);
constexpr absl::Duration kVolumePatience = absl::Seconds(20);
constexpr absl::Duration kTakeoverPatience = absl::Seconds(3);
constexpr uint64_t kListingsPerPurge = 64;

std::string PieceSubject(const Volume::File& file, uint64_t offset) {
  if (file.page_bytes == 0) return absl::StrCat(file.id, ".log");
  return absl::StrCat(file.id, ".", offset / file.page_bytes);
}

absl::Status UnreadableRecord(const Stream& stream, uint64_t sequence) {
  return absl::FailedPreconditionError(
      absl::StrCat("record ", sequence, " of the stream ", stream.name(),
                   " is not in this server's format; restore the stream, or run a newer server"));
}

}  // namespace

struct Volume::Stamp {
  uint64_t writer = 0;
  uint64_t count = 0;    // Of that writer's appends.
  uint64_t listing = 0;  // Its sequence, or 0 if this is one.
  bool vacant = false;
  uint64_t offset = 0;          // Of the data in its file.
  std::vector<uint64_t> grown;  // Files and their sizes, in turn.

  static void Fields(auto& stamp, auto& code) {
    code(stamp.writer, stamp.count, stamp.listing, stamp.vacant, stamp.offset, stamp.grown);
  }
};

// The right to append, given in the order in which it was asked for. With a plain mutex, a
// compaction could keep a commit waiting for a whole file.
class Volume::Turn {
 public:
  explicit Turn(Volume& volume) : volume_(volume) {
    std::unique_lock lock(volume.mutex_);
    volume.turn_over_.wait(
        lock, [&volume, ticket = volume.next_ticket_++] { return volume.serving_ == ticket; });
  }
  Turn(const Turn&) = delete;
  ~Turn() {
    const std::scoped_lock lock(volume_.mutex_);
    ++volume_.serving_;
    volume_.turn_over_.notify_all();
  }

 private:
  Volume& volume_;
};

// Purges' callbacks may outlive the volume.
struct Volume::Garbage {
  Mutex mutex;
  std::map<uint64_t, bool> purging ABSL_GUARDED_BY(mutex);  // By file.
};

Volume::Volume(Stream& stream, Clock& clock, size_t cache_bytes)
    : stream_(stream),
      clock_(clock),
      writer_(GenerateSecureRandom()),
      garbage_(std::make_shared<Garbage>()),
      pages_(cache_bytes) {}

absl::StatusOr<Volume::Head> Volume::Inspect(Stream& stream) {
  const absl::StatusOr<std::optional<Record>> last = stream.Last();
  SUBGATE_RETURN_IF_ERROR(last.status());
  if (!last->has_value()) return Head();
  Head head{.sequence = (*last)->sequence};
  Stamp stamp;
  std::string data;
  if (!UnpackVersioned((*last)->data, stamp, data)) return UnreadableRecord(stream, head.sequence);
  head.vacant = stamp.vacant;
  if (stamp.listing != 0) {
    const absl::StatusOr<std::optional<Record>> listing = stream.At(stamp.listing);
    SUBGATE_RETURN_IF_ERROR(listing.status());
    if (!listing->has_value()) return Unavailable("the store's list of files is missing");
    if (Stamp own; !UnpackVersioned((*listing)->data, own, data)) {
      return UnreadableRecord(stream, stamp.listing);
    }
  }
  if (!Unpack(data, head.files, head.garbage)) return UnreadableRecord(stream, head.sequence);
  for (size_t i = 0; i + 1 < stamp.grown.size(); i += 2) {
    const auto file = std::ranges::find(head.files, stamp.grown[i], &File::id);
    if (file != head.files.end()) file->size = stamp.grown[i + 1];
  }
  return head;
}

absl::StatusOr<std::shared_ptr<Volume>> Volume::Dequeue(Stream& stream, Clock& clock, Head head,
                                                        uint64_t capacity, size_t cache_bytes) {
  std::shared_ptr<Volume> volume(new Volume(stream, clock, cache_bytes));
  volume->capacity_ = capacity;
  volume->sequence_ = head.sequence;
  {
    const Lock lock(volume->garbage_->mutex);
    for (const uint64_t id : head.garbage) volume->garbage_->purging[id] = false;
  }
  volume->give_up_at_ = clock.Now() + kTakeoverPatience;
  SUBGATE_RETURN_IF_ERROR(volume->Relist(std::move(head.files)));
  volume->give_up_at_ = absl::InfiniteFuture();
  volume->term_ = volume->sequence_;
  return volume;
}

absl::Status Volume::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

void Volume::Abandon(const absl::Status& cause) {
  {
    const std::scoped_lock lock(mutex_);
    health_.Update(cause);
  }
  abandoned_.Stop();
}

void Volume::Hurry(absl::Duration time) {
  const std::scoped_lock lock(mutex_);
  give_up_at_ = std::min(give_up_at_, clock_.Now() + time);
}

bool Volume::Retry(absl::Time start, const absl::Status& failure, absl::Duration pause) {
  std::unique_lock lock(mutex_);
  const bool late = clock_.Now() >= std::min(give_up_at_, start + kVolumePatience);
  lock.unlock();
  if (late) Abandon(failure);
  return abandoned_.Sleep(pause);
}

absl::Status Volume::Append(const std::string& subject, Stamp stamp, std::string_view data) {
  SUBGATE_RETURN_IF_ERROR(health());
  stamp.writer = writer_;
  stamp.count = ++appends_;
  const std::string record = PackVersioned(stamp, data);
  if (record.size() > stream_.max_data_bytes()) {
    return absl::ResourceExhaustedError(
        "its list of files is too large for NATS; raise max_payload");
  }
  const absl::Time start = clock_.Now();
  for (bool first = true;; first = false) {
    const absl::StatusOr<uint64_t> written =
        stream_.Write({.subject = subject, .data = record, .after = sequence_}, kAppendTimeout);
    if (written.ok()) {
      sequence_ = *written;
      return absl::OkStatus();
    }
    // Only then is it certain that the record is not there, and never will be.
    if (first && absl::IsResourceExhausted(written.status())) return written.status();
    if (!absl::IsUnavailable(written.status()) && Landed().value_or(false)) return absl::OkStatus();
    if (!Retry(start, written.status(), absl::Milliseconds(25))) return health();
  }
}

// Whether an earlier attempt of the current append has got through.
absl::StatusOr<bool> Volume::Landed() {
  const absl::StatusOr<std::optional<Record>> last = stream_.Last();
  SUBGATE_RETURN_IF_ERROR(last.status());
  if (!last->has_value() || (*last)->sequence <= sequence_) return false;
  Stamp stamp;
  std::string_view data;
  if (UnpackVersioned((*last)->data, stamp, data) && stamp.writer == writer_ &&
      stamp.count == appends_) {
    sequence_ = (*last)->sequence;
    return true;
  }
  Abandon(Unavailable("another gateway has taken it over; retry"));
  return false;
}

absl::Status Volume::Relist(std::vector<File> next, bool vacant) {
  std::vector<uint64_t> gone;
  for (const File& file : files()) {
    if (!std::ranges::contains(next, file.id, &File::id)) gone.push_back(file.id);
  }
  std::vector<uint64_t> garbage = gone;
  {
    const Lock lock(garbage_->mutex);
    for (const auto& [id, purging] : garbage_->purging) garbage.push_back(id);
  }
  SUBGATE_RETURN_IF_ERROR(Append(kListing, {.vacant = vacant}, Pack(next, garbage)));
  listing_ = sequence_;
  grown_.clear();
  {
    const std::scoped_lock lock(mutex_);
    files_ = std::move(next);
  }
  {
    const Lock lock(garbage_->mutex);
    for (const uint64_t id : gone) garbage_->purging[id] = false;
  }
  // Purges are not fenced. They need not be: they remove only what this listing has given up.
  if (listings_++ % kListingsPerPurge == 0) stream_.Purge(kListing, listing_, [](bool) {});
  CollectGarbage();
  return absl::OkStatus();
}

void Volume::CollectGarbage() {
  std::vector<uint64_t> due;
  {
    const Lock lock(garbage_->mutex);
    for (auto& [id, purging] : garbage_->purging) {
      if (!std::exchange(purging, true)) due.push_back(id);
    }
  }
  for (const uint64_t id : due) {
    stream_.Purge(absl::StrCat(id, ".*"), 0, [garbage = garbage_, id](bool purged) {
      const Lock lock(garbage->mutex);
      garbage->purging[id] = false;
      if (purged) garbage->purging.erase(id);
    });
  }
}

void Volume::Touch() {
  const Turn turn(*this);
  Relist(files()).IgnoreError();
}

absl::Status Volume::Resign() {
  const Turn turn(*this);
  absl::Status status = Relist(files(), /*vacant=*/true);
  Abandon(Unavailable("this gateway has handed it over; retry"));
  return status;
}

uint64_t Volume::FreeBytes() const {
  uint64_t used = 0;
  for (const File& file : files()) used += file.size;
  const uint64_t capacity = capacity_;
  return capacity - std::min(capacity, used);
}

size_t Volume::max_piece_bytes() const { return stream_.max_data_bytes() - kStampRoom; }

std::vector<Volume::File> Volume::files() const {
  const std::scoped_lock lock(mutex_);
  return files_;
}

std::optional<Volume::File> Volume::Find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto file = std::ranges::find(files_, name, &File::name);
  return file == files_.end() ? std::nullopt : std::optional(*file);
}

std::vector<std::string> Volume::Names() const {
  std::vector<std::string> names;
  for (File& file : files()) names.push_back(std::move(file.name));
  return names;
}

absl::StatusOr<Volume::File> Volume::Create(const std::string& name, bool paged) {
  const Turn turn(*this);
  File file{
      .name = name,
      .id = sequence_ + 1,
      .page_bytes = static_cast<uint32_t>(paged ? std::min(kPageBytes, max_piece_bytes()) : 0)};
  std::vector<File> next = files();
  std::erase_if(next, [&](const File& old) { return old.name == name; });
  next.push_back(file);
  SUBGATE_RETURN_IF_ERROR(Relist(std::move(next)));
  return file;
}

absl::Status Volume::Rename(const std::string& from, const std::string& to) {
  const Turn turn(*this);
  std::vector<File> next = files();
  std::erase_if(next, [&](const File& old) { return old.name == to; });
  const auto file = std::ranges::find(next, from, &File::name);
  if (file == next.end()) return absl::NotFoundError(from);
  file->name = to;
  return Relist(std::move(next));
}

absl::Status Volume::Delete(const std::string& name) {
  const Turn turn(*this);
  std::vector<File> next = files();
  if (std::erase_if(next, [&](const File& old) { return old.name == name; }) == 0) {
    return absl::NotFoundError(name);
  }
  return Relist(std::move(next));
}

absl::Status Volume::Write(const File& file, uint64_t offset, std::string_view data) {
  const Turn turn(*this);
  const auto listed = [&] { return std::ranges::find(files_, file.id, &File::id); };
  // Nothing would ever purge the records of a deleted file.
  if (const std::scoped_lock lock(mutex_); listed() == files_.end()) return absl::OkStatus();
  const uint64_t size = offset + data.size();
  Stamp stamp{.listing = listing_, .offset = offset, .grown = {file.id, size}};
  for (const auto& [id, other] : grown_) {
    if (id != file.id) stamp.grown.insert(stamp.grown.end(), {id, other});
  }
  SUBGATE_RETURN_IF_ERROR(Append(PieceSubject(file, offset), std::move(stamp), data));
  grown_[file.id] = size;
  const std::scoped_lock lock(mutex_);
  listed()->size = size;
  return absl::OkStatus();
}

absl::Status Volume::Fetch(const std::string& subject, uint64_t from,
                           const std::function<bool(const std::vector<Record>&)>& take) {
  SUBGATE_RETURN_IF_ERROR(health());
  const absl::Time start = clock_.Now();
  for (int attempt = 0, failures = 0;; ++attempt) {
    const absl::StatusOr<Stream::Page> page = stream_.Read(subject, from, ReadPatience(failures));
    if (page.ok() && take(page->records)) return absl::OkStatus();
    failures += page.ok() ? 0 : 1;
    const absl::Status failure =
        page.ok() ? Unavailable(absl::StrCat("no replica has the record ", subject,
                                             "; restore the stream if it was purged"))
                  : page.status();
    if (!Retry(start, failure, absl::Microseconds(200 << std::min(attempt, 9)))) return health();
  }
}

absl::StatusOr<std::string> Volume::ReadLog(const File& file, Cursor& cursor) {
  std::string bytes;
  SUBGATE_RETURN_IF_ERROR(Fetch(PieceSubject(file, 0), std::max(cursor.sequence + 1, file.id),
                                [&](const std::vector<Record>& records) {
                                  Stamp stamp;
                                  std::string_view data;
                                  for (const Record& record : records) {
                                    if (!UnpackVersioned(record.data, stamp, data)) break;
                                    if (stamp.offset != cursor.offset) break;
                                    bytes += data;
                                    cursor = {record.sequence, cursor.offset + data.size()};
                                  }
                                  return !bytes.empty();
                                }));
  return bytes;
}

absl::StatusOr<std::shared_ptr<const std::string>> Volume::ReadPage(const File& file,
                                                                    uint64_t number) {
  const PageKey key(file.id, number);
  const uint64_t offset = number * file.page_bytes;
  const uint64_t size = std::min<uint64_t>(file.page_bytes, file.size - offset);
  {
    const std::scoped_lock lock(mutex_);
    const auto* cached = pages_.Find(key);
    if (cached != nullptr && (*cached)->size() >= size) return *cached;
  }
  std::shared_ptr<const std::string> page;
  SUBGATE_RETURN_IF_ERROR(
      Fetch(PieceSubject(file, offset), file.id, [&](const std::vector<Record>& records) {
        Stamp stamp;
        std::string_view data;
        if (records.empty() || !UnpackVersioned(records.back().data, stamp, data)) return false;
        page = std::make_shared<std::string>(data);
        return stamp.offset == offset && data.size() >= size;
      }));
  const std::scoped_lock lock(mutex_);
  pages_.Insert(key, page, page->size());
  return page;
}

}  // namespace subgate::nats::js
