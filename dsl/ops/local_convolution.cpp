// In the product, a row is a batch index and a window, a term is a place in the kernel and an input feature,
// and a column is an output feature of one group. Once the input is padded, the address of an element is the
// sum of an offset for its row and one for its term, so no patches (im2col) have to be made.
#include "dsl/ops/local_convolution.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

#include "dsl/ops/sliding_window.hpp"

namespace meshard::ops {
namespace {

// Indices along one dimension of the result or of the kernel, each with its index in the padded input.
struct PairedIndices {
  Shape own, padded;

  void add(std::int64_t index, std::int64_t in_padded) {
    own.push_back(index);
    padded.push_back(in_padded);
  }
};

// Windows that meet elements of a dilated input at the same places. The holes between are never multiplied.
struct DilationPhase {
  PairedIndices windows, places;
};

// Some evenly spaced indices of the input's shard, and where the padded input has them.
struct PaddedRun {
  Range from, to;
};

// One dimension of the padded input.
struct PaddedDim {
  std::int64_t extent = 0;
  std::vector<PaddedRun> runs;
  std::vector<DilationPhase> phases;  // of a spatial one
};

PaddedDim unpadded_dim(std::int64_t extent) { return {extent, {{{0, extent}, {0, extent}}}}; }

Range shifted_by(const Range& range, std::int64_t shift) {
  return progression(range.start + shift, range.size(), range.step);
}

PaddedDim spatial_dim(const WindowDimension& dim, bool reversed, Range windows, Range places, Range held) {
  const Range positions = reversed ? Range{dim.size - places.stop, dim.size - places.start} : places;
  Range read = dim.indices_read(windows, positions);
  const bool within = !held.empty() && read.start >= held.start && read.stop <= held.stop;
  if (within) read = held;
  // Where most of the range would never be read, each position gets a copy of just its own elements.
  const bool unfolds = !within && read.size() > windows.size() * positions.size();
  PaddedDim padded{.extent = unfolds ? windows.size() * positions.size() : read.size()};
  if (unfolds) {
    for (std::int64_t p = 0; p < positions.size(); ++p) {
      const WindowReads reads = reads_at(dim, positions.start + p, windows, held);
      padded.runs.push_back({shifted_by(reads.indices, -held.start),
                             shifted_by(reads.windows, p * windows.size() - windows.start)});
    }
  } else if (const Range common = intersect(read, held); !common.empty()) {
    padded.runs.push_back({shifted_by(common, -held.start), shifted_by(common, -read.start)});
  }

  const std::int64_t period = dim.base_dilation / std::gcd(dim.stride, dim.base_dilation);
  for (std::int64_t first = 0; first < std::min(period, windows.size()); ++first) {
    DilationPhase& phase = padded.phases.emplace_back();
    for (std::int64_t w = first; w < windows.size(); w += period)
      phase.windows.add(w, unfolds ? w : (w - first) * dim.stride / dim.base_dilation);
    for (std::int64_t place = 0; place < places.size(); ++place) {
      const std::int64_t p = reversed ? places.size() - 1 - place : place;
      const std::int64_t at =
          (windows.start + first) * dim.stride + (positions.start + p) * dim.window_dilation - dim.low;
      if (at % dim.base_dilation == 0)
        phase.places.add(place, unfolds ? p * windows.size() : at / dim.base_dilation - read.start);
    }
  }
  return padded;
}

// For each index of some dimensions of the result or of the kernel: its offset there, and in the padded
// input.
class OffsetTables {
 public:
  explicit OffsetTables(BoxView box) : strides_(strides_of(box)), dims_(box.size()) {}

  void set(int dim, PairedIndices indices, std::int64_t padded_stride) {
    for (std::int64_t& index : indices.own) index *= strides_[dim];
    for (std::int64_t& index : indices.padded) index *= padded_stride;
    dims_[dim] = std::move(indices);
  }

  // In the order of the array's own memory, so that it is read or written from end to end.
  [[nodiscard]] PairedIndices combined() const {
    PairedIndices all{{0}, {0}};
    for (const std::optional<PairedIndices>& dim : dims_) {
      if (dim) all = {outer_sum(all.own, dim->own), outer_sum(all.padded, dim->padded)};
    }
    return all;
  }

 private:
  static Shape outer_sum(const Shape& outer, const Shape& inner) {
    Shape sums(outer.size() * inner.size());
    auto sum = sums.begin();
    for (const std::int64_t first : outer) {
      for (const std::int64_t second : inner) *sum++ = first + second;
    }
    return sums;
  }

  Shape strides_;
  std::vector<std::optional<PairedIndices>> dims_;
};

PairedIndices consecutive_indices(const Range& range, const Range& held) {
  PairedIndices indices;
  for (std::int64_t i = 0; i < range.size(); ++i) indices.add(i, range.start + i - held.start);
  return indices;
}

// All three arrays are of one dtype, and the kernel's shard is not empty.
class LocalConvolution {
 public:
  LocalConvolution(const ConvolutionAttributes& conv, const KernelCall& call, const LocalTensor& input,
                   const LocalTensor& kernel, const LocalTensor& output)
      : conv_(conv), call_(call), input_(input), kernel_(kernel), output_(output) {
    for (const Range& held : input.box) dims_.push_back(unpadded_dim(held.size()));
    for (std::size_t s = 0; s < conv.window.size(); ++s) {
      const int d = conv.input.spatial[s];
      dims_[d] = spatial_dim(conv.window[s], conv.reversed[s] != 0, output.box[conv.output.spatial[s]],
                             kernel.box[conv.kernel.spatial[s]], input.box[d]);
    }
    pad_input();
  }

  void run() const {
    Box phases;
    for (const int d : conv_.input.spatial) phases.push_back({0, std::ssize(dims_[d].phases)});
    for_each_index(phases, [&](const Shape& phase) { multiply_phase(phase); });
  }

 private:
  void pad_input() {
    Box box;
    Box runs;
    bool is_same = true;
    for (std::size_t d = 0; d < dims_.size(); ++d) {
      const Range all{0, input_.box[d].size()};
      box.push_back({0, dims_[d].extent});
      runs.push_back({0, std::ssize(dims_[d].runs)});
      is_same = is_same && box[d] == all && runs[d].size() == 1 && dims_[d].runs[0].from == all &&
                dims_[d].runs[0].to == all;
    }
    strides_ = strides_of(box);
    padded_ = input_.data;
    if (is_same) return;
    storage_ = scratch(input_.dtype, volume(box));
    padded_ = storage_.data();
    const Shape held_strides = strides_of(input_.box);
    std::vector<Loop> loops(dims_.size());
    for_each_index(runs, [&](const Shape& chosen) {
      std::int64_t from = 0;
      std::int64_t to = 0;
      for (std::size_t d = 0; d < dims_.size(); ++d) {
        const PaddedRun& run = dims_[d].runs[chosen[d]];
        loops[d] = {run.from.size(), run.from.step * held_strides[d], run.to.step * strides_[d]};
        from += run.from.start * held_strides[d];
        to += run.to.start * strides_[d];
      }
      copy_strided(input_.dtype, loops, input_.data, from, storage_.data(), to);
    });
  }

  void multiply_phase(const Shape& phase) const {
    const auto& [input, kernel, output] = std::tie(conv_.input, conv_.kernel, conv_.output);
    const Range columns = output_.box[output.feature];
    const Shape& result = call_.types.result().shape;
    const std::int64_t per_group = result[output.feature] / (conv_.feature_groups * conv_.batch_groups);
    const std::int64_t first_group = columns.start / per_group;
    // How far on each group's part of the input lies.
    const std::int64_t batches = conv_.batch_groups > 1 ? result[output.batch] : 0;
    const std::int64_t features = conv_.feature_groups > 1 ? call_.types.operand(1).shape[kernel.feature] : 0;

    OffsetTables row_dims(output_.box);
    OffsetTables term_dims(kernel_.box);
    row_dims.set(output.batch,
                 consecutive_indices(shifted_by(output_.box[output.batch], first_group * batches),
                                     input_.box[input.batch]),
                 strides_[input.batch]);
    term_dims.set(kernel.feature,
                  consecutive_indices(shifted_by(kernel_.box[kernel.feature], first_group * features),
                                      input_.box[input.feature]),
                  strides_[input.feature]);
    for (std::size_t s = 0; s < phase.size(); ++s) {
      const DilationPhase& chosen = dims_[input.spatial[s]].phases[phase[s]];
      row_dims.set(output.spatial[s], chosen.windows, strides_[input.spatial[s]]);
      term_dims.set(kernel.spatial[s], chosen.places, strides_[input.spatial[s]]);
    }
    const PairedIndices rows = row_dims.combined();
    const PairedIndices terms = term_dims.combined();

    const int width = byte_width(output_.dtype);
    const std::int64_t group_stride = batches * strides_[input.batch] + features * strides_[input.feature];
    const std::int64_t b_col = strides_of(kernel_.box)[kernel.batch];
    const std::int64_t c_col = strides_of(output_.box)[output.feature];
    for (std::int64_t group = first_group; group * per_group < columns.stop; ++group) {
      const Range own = intersect(columns, Range{group * per_group, (group + 1) * per_group});
      call_.arithmetic.multiply_indexed(
          {.dtype = output_.dtype,
           .n = own.size(),
           .a = terms.own.empty() ? nullptr : padded_ + (group - first_group) * group_stride * width,
           .a_rows = rows.padded,
           .a_terms = terms.padded,
           .b = kernel_.data + (own.start - kernel_.box[kernel.batch].start) * b_col * width,
           .b_terms = terms.own,
           .b_col = b_col,
           .c = output_.data + (own.start - columns.start) * c_col * width,
           .c_rows = rows.own,
           .c_col = c_col});
    }
  }

  const ConvolutionAttributes& conv_;
  const KernelCall& call_;
  const LocalTensor &input_, &kernel_, &output_;
  std::vector<PaddedDim> dims_;  // by dimension of the input
  Shape strides_;                // of the padded input
  std::vector<std::byte> storage_;
  const std::byte* padded_ = nullptr;
};

}  // namespace

void convolve(const ConvolutionAttributes& conv, const KernelCall& call) {
  const LocalTensor& result = call.results[0];
  if (is_empty(call.operands[0].box) || is_empty(call.operands[1].box)) {
    std::fill_n(result.data, volume(result.box) * byte_width(result.dtype), std::byte{0});
    return;
  }
  const DType dtype = compute_dtype(result.dtype);
  std::vector<std::byte> input_storage;
  std::vector<std::byte> kernel_storage;
  std::vector<std::byte> sums = scratch(dtype, dtype == result.dtype ? 0 : volume(result.box));
  const LocalTensor input = in_dtype(call.arithmetic, call.operands[0], dtype, input_storage);
  const LocalTensor kernel = in_dtype(call.arithmetic, call.operands[1], dtype, kernel_storage);
  const LocalTensor output{dtype, result.box, sums.empty() ? result.data : sums.data()};
  LocalConvolution(conv, call, input, kernel, output).run();
  if (!sums.empty()) convert_elements(call.arithmetic, output, result.dtype, result.data);
}

}  // namespace meshard::ops
