#include "runtime/io/stored.hpp"

#include <algorithm>
#include <mutex>

#include <fmt/core.h>

#include "dsl/support/error.hpp"
#include "runtime/io/checksum.hpp"
#include "runtime/io/runs.hpp"

namespace meshard {
namespace {

constexpr std::int64_t kBufferBytes = std::int64_t{128} << 10;
// Reading across a gap this small costs less than another system call.
constexpr std::int64_t kGapBytes = 512;
constexpr std::size_t kQueuedRuns = 1 << 15;

// Sums a piece from the reads that pass by, so that reading it in order reads nothing twice.
class ChecksumVerifier {
 public:
  // `bytes` were read at `at`, which like all offsets here counts from the start of the piece.
  void observe(const FileReader& file, const StoredPiece& piece, std::int64_t size, std::int64_t at,
               std::span<const std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    if (!sum_) sum_ = std::make_unique<Checksum>();
    while (summed_ < at) {
      std::vector<std::byte> missed(std::min(kBufferBytes, size - summed_));
      file.read(piece.offset + summed_, missed);
      add(missed);
    }
    if (summed_ < at + std::ssize(bytes)) add(bytes.subspan(summed_ - at));
  }

  // Once all reads are over.
  bool passes(const StoredPiece& piece, std::int64_t size) {
    if (!sum_) return true;
    if (summed_ < size) observe(FileReader(*piece.file), piece, size, size, {});
    summed_ = 0;
    return std::exchange(sum_, nullptr)->value() == piece.checksum;
  }

 private:
  void add(std::span<const std::byte> bytes) {
    sum_->add(bytes);
    summed_ += std::ssize(bytes);
  }

  std::mutex mutex_;
  std::unique_ptr<Checksum> sum_;
  std::int64_t summed_ = 0;
};

// Collects runs of a piece's bytes, and serves neighbours with one read.
class RunReader {
 public:
  RunReader(const StoredPiece& piece, DType dtype, ChecksumVerifier& verifier)
      : piece_(piece), dtype_(dtype), verifier_(verifier), file_(*piece.file) {}

  void want(std::int64_t at, std::byte* out, std::int64_t size) {
    runs_.push_back({at, size, out});
    if (runs_.size() == kQueuedRuns) flush();
  }

  void flush() {
    if (!std::ranges::is_sorted(runs_, {}, &Run::at)) std::ranges::sort(runs_, {}, &Run::at);
    for (std::size_t first = 0, last = 0; first < runs_.size(); first = last) {
      const auto joins = [&](const Run& run) {
        return run.at - runs_[last - 1].end() <= kGapBytes && run.end() - runs_[first].at <= kBufferBytes;
      };
      for (++last; last < runs_.size() && joins(runs_[last]);) ++last;
      serve(std::span(runs_).subspan(first, last - first));
    }
    runs_.clear();
    file_.check_unchanged();
  }

 private:
  struct Run {
    std::int64_t at = 0;
    std::int64_t size = 0;
    std::byte* out = nullptr;

    [[nodiscard]] std::int64_t end() const { return at + size; }
  };

  void serve(std::span<const Run> runs) {
    const std::int64_t start = runs.front().at;
    if (runs.size() == 1) {
      read(start, std::span(runs.front().out, runs.front().size));
      return;
    }
    thread_local std::vector<std::byte> buffer(kBufferBytes);  // fresh pages would cost as much as the read
    read(start, std::span(buffer).first(runs.back().end() - start));
    for (const Run& run : runs) std::memcpy(run.out, &buffer[run.at - start], run.size);
  }

  void read(std::int64_t at, std::span<std::byte> out) {
    file_.read(piece_.offset + at, out);
    if (piece_.checksum) verifier_.observe(file_, piece_, byte_size({dtype_, piece_.holds->shape}), at, out);
    if (!piece_.big_endian) return;
    const int width = byte_width(dtype_) / (is_complex(dtype_) ? 2 : 1);
    for (auto number = out.begin(); number != out.end(); number += width)
      std::reverse(number, number + width);
  }

  const StoredPiece& piece_;
  DType dtype_;
  ChecksumVerifier& verifier_;
  FileReader file_;
  std::vector<Run> runs_;
};

// Fills those elements of `box`, dense at `out`, that the piece has.
void read_piece(const StoredPiece& piece, DType dtype, ChecksumVerifier& verifier, BoxView box,
                std::byte* out) {
  const int width = byte_width(dtype);
  std::optional<RunReader> reader;
  for (std::size_t i = 0; i < piece.holds->chunks.size(); ++i) {
    const std::optional<Box> common = intersect(piece.holds->chunks[i], box);
    if (!common) continue;
    const Box place = place_of(*piece.holds, i, *common);
    Shape shape = shape_of(place);
    Strides in_file = strides_in(whole_box(piece.holds->shape), place, piece.column_major);
    Strides in_out = strides_in(box, *common);
    if (piece.column_major) {  // follow the file's order
      for (Shape* order : {&shape, &in_file.steps, &in_out.steps}) std::ranges::reverse(*order);
    }
    if (!reader) reader.emplace(piece, dtype, verifier);
    for_each_run(shape, in_file, in_out, [&](std::int64_t from, std::int64_t to, std::int64_t count) {
      reader->want(from * width, out + to * width, count * width);
    });
  }
  if (reader) reader->flush();
}

}  // namespace

void check_stored_type(const Type& type, const std::string& what) {
  try {
    check_type(type);
  } catch (const Error& error) {
    bad_input(what + ": " + error.what(), "the file may be corrupt");
  }
}

ArraySource tensor_source(std::shared_ptr<const StoredTensor> tensor) {
  const auto verifiers = std::make_shared<std::vector<ChecksumVerifier>>(tensor->pieces.size());
  ArraySource source;
  source.read = [tensor, verifiers](int /*chunk*/, BoxView box, std::byte* out) {
    for (std::size_t i = 0; i < verifiers->size(); ++i) {
      read_piece(tensor->pieces[i], tensor->type.dtype, (*verifiers)[i], box, out);
    }
  };
  source.finish = [tensor = std::move(tensor), verifiers] {
    for (std::size_t i = 0; i < verifiers->size(); ++i) {
      const StoredPiece& piece = tensor->pieces[i];
      if ((*verifiers)[i].passes(piece, byte_size({tensor->type.dtype, piece.holds->shape}))) continue;
      bad_input(fmt::format("{} is corrupt: tensor {} does not have the checksum that the manifest gives",
                            in_quotes(piece.file->path), in_quotes(tensor->name)),
                "copy the file again, or convert the original again");
    }
  };
  return source;
}

}  // namespace meshard
