#include "runtime/cpu/cpu_backend.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dsl/support/checked.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/cpu/blis.hpp"
#include "runtime/cpu/copy_elision.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/pool.hpp"
#include "runtime/host.hpp"

namespace meshard {
namespace cpu {
namespace {

constexpr std::int64_t kMiB = std::int64_t{1} << 20;

// Huge pages halve the cost of first touching memory, and spare strided walks the TLB's misses.
class Arena {
 public:
  explicit Arena(std::int64_t bytes) : size_(bytes + kHugePage) {
    mapping_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) {
      runtime_failure(fmt::format("cannot allocate {}: {}", bytes_text(bytes), std::strerror(errno)),
                      "`meshard plan` shows what needs the memory");
    }
    if (bytes >= kHugePage) madvise(mapping_, size_, MADV_HUGEPAGE);
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { munmap(mapping_, size_); }

  [[nodiscard]] std::byte* data() const {
    return static_cast<std::byte*>(mapping_) + -reinterpret_cast<std::uintptr_t>(mapping_) % kHugePage;
  }

 private:
  static constexpr std::int64_t kHugePage = 2 * kMiB;
  std::size_t size_;
  void* mapping_;
};

// Processes on one host share its cores, unless the launcher has bound each to its own. Under a tight limit
// on memory, the stacks and panels of a thread for every core would leave none for arrays.
int default_threads(const Transport* transport) {
  const int sharers = transport != nullptr ? transport->local_size() : 1;
  const auto wanted =
      std::min<std::int64_t>({sysconf(_SC_NPROCESSORS_ONLN) / sharers, resident_memory_left() / (64 * kMiB),
                              address_space_left() / (160 * kMiB)});
  return static_cast<int>(std::clamp<std::int64_t>(wanted, 1, usable_threads()));
}

std::int64_t exchange(std::span<const Message> messages, std::byte* arena, Transport* transport) {
  std::vector<Parcel> sends;
  std::vector<Parcel> receives;
  std::int64_t received = 0;
  for (const Message& message : messages) {
    if (message.from == message.to) {
      std::memcpy(arena + message.to_offset, arena + message.from_offset, message.bytes);
    } else if (message.from == transport->rank()) {
      sends.push_back({message.to, arena + message.from_offset, message.bytes});
      continue;
    } else {
      receives.push_back({message.from, arena + message.to_offset, message.bytes});
    }
    received += message.bytes;
  }
  if (!sends.empty() || !receives.empty()) transport->exchange(sends, receives);
  return received;
}

// The transport's own all-gather spans all processes, in order; any other group exchanges messages.
std::int64_t all_gather(const kernel::Group& gather, std::byte* arena, Transport& transport) {
  const std::int64_t bytes = gather.count * byte_width(gather.dtype);
  for (const std::vector<GroupMember>& group : gather.groups) {
    const auto me = std::ranges::find(group, transport.rank(), &GroupMember::device);
    if (me == group.end()) continue;
    std::byte* const mine = arena + me->from_offset;
    std::byte* const all = arena + me->to_offset;
    if (std::ssize(group) == transport.size() && std::ranges::is_sorted(group, {}, &GroupMember::device)) {
      transport.all_gather({mine, mine + bytes}, {all, all + bytes * std::ssize(group)});
    } else {
      std::vector<Parcel> sends;
      std::vector<Parcel> receives;
      for (auto member = group.begin(); member != group.end(); ++member) {
        if (member == me) continue;
        sends.push_back({member->device, mine, bytes});
        receives.push_back({member->device, all + (member - group.begin()) * bytes, bytes});
      }
      std::memcpy(all + (me - group.begin()) * bytes, mine, bytes);
      transport.exchange(sends, receives);
    }
    return bytes * (std::ssize(group) - 1);
  }
  return 0;
}

// How many threads to cut each launch's matrix products for. The devices of one step multiply side by side,
// in successive launches, and every cut that this saves is one packing of an operand fewer.
std::vector<int> threads_for_products(const std::vector<Launch>& launches, int threads) {
  std::vector<int> shares(launches.size(), threads);
  const auto count = static_cast<int>(launches.size());
  for (int first = 0, last = 0; first < count; first = std::max(last, first + 1)) {
    const auto joins = [&](const Launch& launch) {
      return std::holds_alternative<kernel::Gemm>(launch.kernel) &&
             (launch.after.empty() || launch.after.back() < first);
    };
    for (last = first; last < count && joins(launches[last]);) ++last;
    constexpr int kSlack = 4;  // parts for each thread, so that none waits long at the end
    if (last - first > kSlack) {
      std::fill(shares.begin() + first, shares.begin() + last,
                ceil_div(std::int64_t{kSlack} * threads, last - first));
    }
  }
  return shares;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(std::vector<Launch> launches, std::byte* arena, Pool& pool, const BackendOptions& options)
      : launches_(std::move(launches)),
        arena_(arena),
        pool_(pool),
        options_(options),
        shares_(threads_for_products(launches_, pool.threads())) {
    std::vector<MultiOutputFusion> fusions = multi_output_fusions(launches_);
    elide_copies(launches_, fusions);
    std::vector<bool> is_fused(launches_.size());
    for (const MultiOutputFusion& fusion : fusions) {
      for (const int number : fusion.launches) is_fused[number] = true;
    }
    int last_exchange = -1;
    int devices = 1;
    for (const Launch& launch : launches_) devices = std::max(devices, launch.mesh_device + 1);
    for (const Launch& launch : launches_) {
      Job job{.after = launch.after,
              .thread = static_cast<int>(std::int64_t{launch.mesh_device} * pool.threads() / devices),
              .on_caller = launch.device < 0};
      if (!is_fused[jobs_.size()])
        job.tasks = std::visit([&](const auto& kernel) { return tasks(kernel); }, launch.kernel);
      if (job.on_caller) {
        if (last_exchange >= 0) job.after.push_back(last_exchange);
        last_exchange = static_cast<int>(jobs_.size());
      }
      jobs_.push_back(std::move(job));
    }
    for (const MultiOutputFusion& fusion : fusions) {
      Job fused{.tasks = tasks_of(fusion, arena_), .thread = jobs_[fusion.place].thread};
      for (const int number : fusion.launches) {
        std::ranges::copy_if(launches_[number].after, std::back_inserter(fused.after),
                             [&](int earlier) { return std::ranges::count(fusion.launches, earlier) == 0; });
        jobs_[number] = {.after = {fusion.place}, .thread = fused.thread};
      }
      jobs_[fusion.place] = std::move(fused);
    }
  }

  std::int64_t run() override { return pool_.run(jobs_, options_.progress); }

 private:
  [[nodiscard]] std::vector<ParallelTask> tasks(const auto& kernel) const { return tasks_of(kernel, arena_); }
  [[nodiscard]] std::vector<ParallelTask> tasks(const kernel::Gemm& gemm) const {
    return tasks_of(gemm, arena_, shares_[jobs_.size()]);
  }
  [[nodiscard]] std::vector<ParallelTask> tasks(const kernel::Exchange& step) const {
    return {
        {.run = [this, &step](std::int64_t) { return exchange(step.messages, arena_, options_.transport); }}};
  }
  [[nodiscard]] std::vector<ParallelTask> tasks(const kernel::Group& step) const {
    return {{.run = [this, &step](std::int64_t) { return all_gather(step, arena_, *options_.transport); }}};
  }

  std::vector<Launch> launches_;
  std::byte* arena_;
  Pool& pool_;
  const BackendOptions& options_;
  std::vector<int> shares_;
  std::vector<Job> jobs_;
};

// BLIS, its packed panels on each thread and the buffers of file I/O take some memory, and each thread's heap
// maps segments that it hardly fills. BLIS aborts if it cannot allocate, so these are set aside first.
std::int64_t left_for_arrays(int threads) {
  constexpr std::int64_t kHeapBytes = 64 * kMiB;
  const std::int64_t headroom = (32 + 8 * threads) * kMiB;
  const std::int64_t segments = (threads - 1) * kHeapBytes;
  return std::max<std::int64_t>(0,
                                std::min(resident_memory_left(), address_space_left() - segments) - headroom);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : options_(options), pool_(options.threads > 0 ? options.threads : default_threads(options.transport)) {
    if (options.threads > 1 && left_for_arrays(options.threads) == 0) {
      runtime_failure(fmt::format("not enough memory: {} would leave none for arrays",
                                  counted(options.threads, "thread")),
                      "ask for fewer with --threads");
    }
  }

  [[nodiscard]] std::string name() const override { return "cpu"; }

  [[nodiscard]] std::vector<int> device_processes() const override {
    std::vector<int> processes(options_.transport != nullptr ? options_.transport->size() : 1);
    std::iota(processes.begin(), processes.end(), 0);
    return processes;
  }

  // Reduces stay out of the transport, whose order is its own.
  [[nodiscard]] bool offers(Collective collective, DType /*dtype*/, Mode /*reduce_kind*/) const override {
    return options_.transport != nullptr && collective == Collective::AllGather;
  }

  [[nodiscard]] std::int64_t available_bytes(int /*device*/) const override {
    return left_for_arrays(pool_.threads());
  }

  void reserve(int /*device*/, std::int64_t bytes) override {
    arena_.reset();
    arena_ = std::make_unique<Arena>(bytes);
  }

  [[nodiscard]] std::byte* host_address(int /*device*/) override { return arena_->data(); }

  void upload(int /*device*/, std::int64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, arena_->data() + offset);
  }

  void download(int /*device*/, std::int64_t offset, std::span<std::byte> bytes) override {
    std::copy_n(arena_->data() + offset, bytes.size(), bytes.begin());
  }

  [[nodiscard]] std::unique_ptr<Executable> prepare(std::vector<Launch> launches) override {
    return std::make_unique<CpuExecutable>(std::move(launches), arena_->data(), pool_, options_);
  }

 private:
  BackendOptions options_;
  Pool pool_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

BackendInfo describe_cpu_backend() {
  BackendInfo info{.name = "cpu"};
  const std::string threads = counted(usable_threads(), "thread");
  info.devices.push_back(
      {processor_name(), available_memory(), fmt::format("{}, {}", threads, cpu::isa_name(cpu::host_isa()))});
  try {
    info.versions = "BLIS " + cpu::load_blis();
  } catch (const Error& error) {
    info.versions = error.what();
  }
  return info;
}

}  // namespace meshard
