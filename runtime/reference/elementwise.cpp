#include "runtime/reference/elementwise.hpp"

#include <algorithm>
#include <array>

#include "runtime/reference/arithmetic.hpp"
#include "runtime/reference/bits.hpp"
#include "runtime/reference/complex_functions.hpp"

namespace meshard::reference {
namespace {

std::int64_t position_in(const Tensor& operand, std::int64_t at) {
  return operand.type().rank() == 0 ? 0 : at;
}

template <typename Known>
void set_scalar(ScalarOp op, const Known& a, const Known& b, Tensor& result, std::int64_t at) {
  const DType dtype = result.type().dtype;
  if (op == ScalarOp::Convert && has_one_real(dtype)) {
    result.set(at, to_real(dtype, a));
  } else if (op == ScalarOp::Convert) {
    result.set(at, to_whole(dtype, a));
  } else if (is_comparison(op)) {
    result.set(at, compare(op, a, b));
  } else {
    result.set(at, apply(op, dtype, a, b));
  }
}

// Neither the operands nor the result are complex.
Tensor on_scalars(ScalarOp op, const Type& type, const Tensor& a, const Tensor& b) {
  Tensor result(type);
  for (std::int64_t at = 0; at < result.size(); ++at) {
    const std::int64_t i = position_in(a, at);
    if (has_wholes(a.type().dtype)) {
      set_scalar(op, a.whole(i), b.whole(position_in(b, at)), result, at);
    } else if (op == ScalarOp::IsFinite) {
      result.set(at, is_finite(a.real(i)));
    } else if (op == ScalarOp::Real || op == ScalarOp::Imag) {
      result.set(at, op == ScalarOp::Real ? a.real(i) : exact_real(0));
    } else {
      set_scalar(op, a.real(i), b.real(position_in(b, at)), result, at);
    }
  }
  return result;
}

Tensor selected(const Type& type, Operands operands) {
  Tensor result(type);
  for (std::int64_t at = 0; at < result.size(); ++at) {
    const Whole holds = operands[0]->whole(position_in(*operands[0], at));
    const Tensor& likely = *operands[holds.best != 0 ? 1 : 2];
    const Tensor& other = *operands[holds.best != 0 ? 2 : 1];
    result.copy(at, likely, position_in(likely, at));
    if (!holds.is_exact()) admit(result, at, other, position_in(other, at));
  }
  return result;
}

Tensor complex_function(ScalarOp op, const Type& type, const Tensor& a, const Tensor& b) {
  const auto number_at = [](const Tensor& tensor, std::int64_t at) {
    const std::int64_t first = 2 * position_in(tensor, at);
    return ComplexNumber{tensor.real(first), tensor.real(first + 1)};
  };
  Tensor result(type);
  const int parts = is_complex(type.dtype) ? 2 : 1;
  for (std::int64_t at = 0; at < result.size(); ++at) {
    const ComplexNumber number = apply_complex(op, a.real_dtype(), number_at(a, at), number_at(b, at));
    for (int part = 0; part < parts; ++part) result.set(parts * at + part, number[part]);
  }
  return result;
}

// Complex numbers are ordered by their real parts, and then by their imaginary ones.
Tensor compare_complex(ScalarOp op, const Shape& shape, const Tensor& a, const Tensor& b) {
  using enum ScalarOp;
  const auto on_part = [&](ScalarOp how, int part) {
    return on_scalars(how, {DType::Pred, shape}, part_of(a, part), part_of(b, part));
  };
  if (op == NotEqual) return combined(Or, on_part(op, 0), on_part(op, 1));
  Tensor by_imaginary = combined(And, on_part(Equal, 0), on_part(op, 1));
  if (op == Equal) return by_imaginary;
  return combined(Or, on_part(op == Less || op == LessEqual ? Less : Greater, 0), by_imaginary);
}

// A NaN in either part wins.
Tensor complex_extreme(ScalarOp op, const Type& type, const Tensor& a, const Tensor& b) {
  using enum ScalarOp;
  const Tensor b_wins = combined(Or, compare_complex(op == Maximum ? Less : Greater, type.shape, a, b),
                                 compare_complex(NotEqual, type.shape, b, b));
  return selected(type, std::array{&b_wins, &b, &a});
}

Tensor on_complex(ScalarOp op, const Type& type, const Tensor& a, const Tensor& b) {
  using enum ScalarOp;
  const Type part_type{real_dtype(type.dtype), type.shape};
  if (op == Complex) return complex_of(on_scalars(Real, part_type, a, a), on_scalars(Real, part_type, b, b));
  if (!is_complex(a.type().dtype)) return complex_of(on_scalars(Convert, part_type, a, a), Tensor(part_type));
  if (op == Real || op == Imag) return part_of(a, op == Real ? 0 : 1);
  const auto on_part = [&](int part) {
    return on_scalars(op, part_type, part_of(a, part), part_of(b, part));
  };
  if (is_comparison(op)) return compare_complex(op, type.shape, a, b);
  if (op == Maximum || op == Minimum) return complex_extreme(op, type, a, b);
  if (op == Convert && type.dtype == DType::Pred) return on_scalars(Or, type, on_part(0), on_part(1));
  if (op == Convert && !is_complex(type.dtype)) return on_part(0);
  if (op == Convert || op == Negate || op == Add || op == Subtract) return complex_of(on_part(0), on_part(1));
  return complex_function(op, type, a, b);
}

}  // namespace

Tensor evaluate_elementwise(ScalarOp op, const Type& type, Operands operands) {
  const Tensor& a = *operands.front();
  const Tensor& b = *operands.back();
  if (op == ScalarOp::Select) return selected(type, operands);
  if (op == ScalarOp::BitcastConvert) return bitcast(a, type.dtype);
  return is_complex(a.type().dtype) || is_complex(type.dtype) ? on_complex(op, type, a, b)
                                                              : on_scalars(op, type, a, b);
}

Tensor combined(ScalarOp op, const Tensor& a, const Tensor& b) {
  return evaluate_elementwise(op, a.type(), std::array{&a, &b});
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.type().dtype == dtype) return tensor;
  return evaluate_elementwise(ScalarOp::Convert, {dtype, tensor.type().shape}, std::array{&tensor});
}

void admit(Tensor& result, std::int64_t at, const Tensor& other, std::int64_t from) {
  if (has_wholes(result.type().dtype)) {
    result.set(at, either(result.whole(at), other.whole(from)));
    return;
  }
  const int parts = is_complex(result.type().dtype) ? 2 : 1;
  for (int part = 0; part < parts; ++part)
    result.set(parts * at + part, either(result.real(parts * at + part), other.real(parts * from + part)));
}

Tensor part_of(const Tensor& tensor, int part) {
  Tensor result({tensor.real_dtype(), tensor.type().shape});
  for (std::int64_t at = 0; at < result.size(); ++at) result.set(at, tensor.real(2 * at + part));
  return result;
}

Tensor complex_of(const Tensor& real, const Tensor& imaginary) {
  Tensor result({real.type().dtype == DType::F64 ? DType::C128 : DType::C64, real.type().shape});
  for (std::int64_t at = 0; at < result.size(); ++at) {
    result.set(2 * at, real.real(at));
    result.set(2 * at + 1, imaginary.real(at));
  }
  return result;
}

}  // namespace meshard::reference
