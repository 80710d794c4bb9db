#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/lower/lowering.hpp"

namespace meshard {
namespace {

class PlanLowering {
 public:
  PlanLowering(const Plan& plan, std::span<const Initializer* const> generated,
               const DeviceAssignment& assignment, const Backend& backend, const LoweringOptions& options)
      : state_{plan,
               assignment,
               backend,
               options,
               BufferAssignment(static_cast<int>(assignment.processes.size())),
               IdVector<ArrayId, PlacedArray>(plan.arrays.size())},
        generated_(generated),
        sharing_(assignment, options.isolate),
        owned_(plan.arrays.size()),
        live_bytes_(assignment.physical.size()) {
    state_.memory.peak_bytes = live_bytes_;
  }

  Lowered lower() && {
    const Plan& plan = state_.plan;
    const std::vector<std::vector<ArrayId>> ended = endings(plan);
    for (std::size_t number = 0; number < plan.steps.size(); ++number) {
      const Step& step = plan.steps[number];
      for (std::size_t result = 0; result < step.results.size(); ++result) place(step, result);
      std::visit([&](const auto& action) { lower(action, step); }, step.action);
      if (number + 1 == plan.inputs.size()) lowered_.setup = state_.buffers.take_launches();
      for (const ArrayId array : ended[number]) release(array);
    }
    end_launches();
    lowered_.constants = state_.buffers.take_constants();
    for (const std::vector<ArrayId>* kept : {&plan.inputs, &plan.outputs, &plan.probes}) {
      for (const ArrayId array : *kept) lowered_.offsets[array] = offsets_of(array);
    }
    lowered_.memory = std::move(state_.memory);
    for (int device = 0; device < std::ssize(state_.assignment.processes); ++device) {
      lowered_.memory.arena_bytes.push_back(state_.buffers.arena_bytes(device));
    }
    return std::move(lowered_);
  }

 private:
  struct OwnedBuffer {
    BufferId buffer;
    int device = 0;  // of the mesh
    std::int64_t bytes = 0;
  };

  // The array whose buffers a step is to write its result over, if any.
  [[nodiscard]] ArrayId overwritten(const Step& step, std::size_t result) const {
    const ArrayId storage = state_.plan.arrays[step.results[result]].storage;
    if (storage == step.results[result]) return {};
    if (const auto* const kernel = std::get_if<step::Kernel>(&step.action)) return kernel->operands[result];
    if (const auto* const loop = std::get_if<step::LoopBegin>(&step.action)) return loop->initial[result];
    return {};
  }

  void place(const Step& step, std::size_t result) {
    const ArrayId id = step.results[result];
    const Array& array = state_.plan.arrays[id];
    PlacedArray& placed = state_.arrays[id] = sharing_.place(array, step);
    if (const auto* const alias = std::get_if<step::Alias>(&step.action)) {
      placed.buffers = state_.arrays[alias->source].buffers;
      return;
    }
    const ArrayId donor = overwritten(step, result);
    std::set<BufferId> taken;  // chunks that shared a buffer may be about to differ
    placed.buffers.assign(placed.map->size(), BufferId());
    for_each_kept(placed, array.type.dtype, state_.assignment, [&](int chunk, std::int64_t bytes) {
      const BufferId offered = donor ? state_.arrays[donor].buffers[chunk] : BufferId();
      if (offered && !input_buffers_.contains(offered) && taken.insert(offered).second) {
        placed.buffers[chunk] = offered;
        return;
      }
      const int device = placed.map->devices[chunk];
      placed.buffers[chunk] = state_.buffers.allocate(state_.assignment.physical[device], bytes, device);
      owned_[array.storage].push_back({placed.buffers[chunk], device, bytes});
      live_bytes_[device] += bytes;
      state_.memory.peak_bytes[device] = std::max(state_.memory.peak_bytes[device], live_bytes_[device]);
    });
    for (int chunk = 0; chunk < placed.map->size(); ++chunk)
      placed.buffers[chunk] = placed.buffers[(*placed.keepers)[chunk]];
  }

  void release(ArrayId storage) {
    for (const OwnedBuffer& owned : std::exchange(owned_[storage], {})) {
      state_.buffers.release(owned.buffer);
      live_bytes_[owned.device] -= owned.bytes;
    }
    // An alias that is made later, and never read, still asks for the buffers.
    state_.arrays[storage] = {.buffers = std::move(state_.arrays[storage].buffers)};
  }

  void lower(const step::Load& load, const Step& step) {
    for (const OwnedBuffer& owned : owned_[step.result()]) input_buffers_.insert(owned.buffer);
    if (const Initializer* const source = generated_[load.input])
      lower_source(state_, *source, step.result());
  }
  void lower(const step::Generate& generate, const Step& step) {
    lower_source(state_, generate.source, step.result());
  }
  static void lower(const step::Alias& /*alias*/, const Step& /*step*/) {}
  void lower(const step::Kernel& kernel, const Step& step) { lower_kernel(state_, kernel, step.results); }
  template <class Action>
  void lower(const Action& action, const Step& step) {
    lower_step(state_, action, step.result());
  }

  void lower(const step::LoopBegin& loop, const Step& step) {
    copy_arrays(loop.initial, step.results);
    end_launches();
    open_.push_back({.kind = Thunk::Kind::While, .trip_count = loop.trip_count});
    open_.back().regions.resize(loop.test < 0 ? 2 : 1);
  }
  void lower(const step::LoopTest& test, const Step& /*step*/) {
    end_launches();
    open_.back().scalar = address_of(test.condition);
    open_.back().regions.emplace_back();
  }
  void lower(const step::LoopEnd& end, const Step& /*step*/) {
    // Only another of these copies could still read what the body has made.
    std::map<BufferId, int> readers;
    const std::vector<ArrayId>& carried = state_.plan.steps[end.begin].results;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      for (const Batch& batch : state_.batches(carried[i], *state_.arrays[carried[i]].map)) {
        for (const int chunk : batch.chunks) ++readers[state_.arrays[end.next[i]].buffers[chunk]];
      }
    }
    for (std::size_t i = 0; i < carried.size(); ++i) copy_array(end.next[i], carried[i], &readers);
    end_launches();
    close_thunk();
  }
  void lower(const step::BranchBegin& branch, const Step& /*step*/) {
    end_launches();
    open_.push_back({.kind = Thunk::Kind::Conditional, .scalar = address_of(branch.index)});
    open_.back().regions.emplace_back();
  }
  void lower(const step::BranchEnd& end, const Step& /*step*/) {
    const Step& begin = state_.plan.steps[end.begin];
    copy_arrays(end.yielded, begin.results);
    end_launches();
    if (open_.back().regions.size() == std::get<step::BranchBegin>(begin.action).ends.size()) {
      close_thunk();
    } else {
      open_.back().regions.emplace_back();
    }
  }

  std::vector<Thunk>& current_region() { return open_.empty() ? lowered_.main : open_.back().regions.back(); }

  void end_launches() {
    std::vector<Launch> launches = state_.buffers.take_launches();
    if (launches.empty()) return;
    current_region().push_back({.launches = static_cast<int>(lowered_.launches.size())});
    lowered_.launches.push_back(std::move(launches));
  }

  void close_thunk() {
    Thunk thunk = std::move(open_.back());
    open_.pop_back();
    current_region().push_back(std::move(thunk));
  }

  void copy_arrays(std::span<const ArrayId> sources, std::span<const ArrayId> targets) {
    for (std::size_t i = 0; i < targets.size(); ++i) copy_array(sources[i], targets[i]);
  }

  // Chunk for chunk, where the two are not one buffer already. `readers` counts each buffer's remaining
  // reads, where those are known.
  void copy_array(ArrayId source, ArrayId target, const std::map<BufferId, int>* readers = nullptr) {
    const IndexMap& map = *state_.arrays[target].map;
    for (const Batch& batch : state_.batches(target, map)) {
      kernel::Copy copy{.dtype = state_.plan.arrays[target].type.dtype};
      Accesses accesses;
      for (const int chunk : batch.chunks) {
        const BufferId from = state_.arrays[source].buffers[chunk];
        const BufferId to = state_.arrays[target].buffers[chunk];
        if (from == to) continue;
        const int writer = readers != nullptr && readers->at(from) == 1 ? state_.buffers.sole_user(from) : -1;
        copy.moved_from = copy.boxes.empty() || copy.moved_from == writer ? writer : -1;
        accesses.reads.push_back(from);
        accesses.writes.push_back(to);
        copy.boxes.push_back({{volume(map.box(chunk))},
                              {state_.buffers.offset(to), {1}},
                              {{state_.buffers.offset(from), {1}}}});
      }
      state_.add_copy(batch.device, Queue::Compute, std::move(copy), accesses);
    }
  }

  [[nodiscard]] ScalarAddress address_of(ArrayId scalar) const {
    const PlacedArray& placed = state_.arrays[scalar];
    const DType dtype = state_.plan.arrays[scalar].type.dtype;
    const auto local = std::ranges::find_if(placed.buffers, [](BufferId buffer) { return !!buffer; });
    if (local == placed.buffers.end()) return {.dtype = dtype};
    return {dtype, state_.assignment.physical[placed.map->devices[local - placed.buffers.begin()]],
            state_.buffers.offset(*local)};
  }

  [[nodiscard]] std::vector<std::int64_t> offsets_of(ArrayId array) const {
    std::vector<std::int64_t> offsets;
    for (const BufferId buffer : state_.arrays[array].buffers) {
      offsets.push_back(buffer ? state_.buffers.offset(buffer) : -1);
    }
    return offsets;
  }

  Lowering state_;
  std::span<const Initializer* const> generated_;
  Sharing sharing_;
  std::set<BufferId> input_buffers_;                   // stay intact for the next run
  IdVector<ArrayId, std::vector<OwnedBuffer>> owned_;  // by Array::storage
  std::vector<std::int64_t> live_bytes_;               // by device id
  std::vector<Thunk> open_;                            // the loops and branches around the step in hand
  Lowered lowered_;
};

}  // namespace

bool generates_on_device(const Initializer& source, const Array& array) {
  using enum Initializer::Kind;
  return (source.kind == Fill || source.kind == Arange || source.kind == Random) &&
         computes(array.type.dtype) && array.layout.mode() == Mode::Replica;
}

Lowered lower(const Plan& plan, std::span<const Initializer* const> generated,
              const DeviceAssignment& assignment, const Backend& backend, const LoweringOptions& options) {
  return PlanLowering(plan, generated, assignment, backend, options).lower();
}

}  // namespace meshard
