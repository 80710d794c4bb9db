meshard(5)

; Tests run the examples. The top of meshard.1.scd says how to write them.

# NAME

meshard - the language and file formats of meshard

# DESCRIPTION

A program, by convention a *.shard* file, declares a mesh of devices, arrays with
their shardings, and a computation on them. This page describes that language, the
notations for shardings, and each file that *meshard*(1) reads or writes.

# THE LANGUAGE

Apart from its declarations, a program is Python with JAX's meaning, so a function can
be pasted in: with *def*, *if*, *lambda* and decorators, with *jax.grad*, *lax.scan* and
*shard_map*. A block is indented after a colon, or stands in braces. A line goes on while a
bracket is open, or after a backslash; *;* also separates statements, and *#* starts a
comment. Keywords count only where a statement starts with one: *output = x @ w* binds a name.

```
const N = 12                              # -D N=4096 overrides it
mesh m(x=2, y=2)
spec rows = P("x", None)

input a: f32[N, 8] sharded rows = arange()
input w[2]: f32[8, 8] sharded P(None, "y") = random(1)

def layer(h, w):
    return jax.nn.relu(h @ w)

y = with_sharding_constraint(tile(a, (2, 1)), P("x", "y"))
for weight in w:
    y = layer(y, weight)
output r sharded P() = y[0:y.shape[0] // 4]

show shards(y)
assert sharding(y) == P("x", "y")
assert bytes_moved() <= 4 * KiB and peak_bytes() < 1 * MiB
```

As under *jax.jit*, numbers, lists, calls and loops are worked out while the program is
read, and only what is done to arrays is planned. A condition can therefore depend on
an array's shape, but not on its elements; for those there are *where* and *cond*.

## Declarations

*const* _name_ *=* _expression_
	A name that *-D* can override, and that cannot be bound again.

*mesh* _name_*(*_axis_*=*_size_*,* ...*)* [*devices* _list_]
	A mesh, from its major axis to its minor. _list_ gives the device id at each
	position; by default they count from 0. One size may be *-1*, and is then taken
	from _list_ or from the devices found. A program may have several meshes; one
	with none has a device for each process.

*spec* _name_ *=* _sharding_
	A name for a sharding, whose axes are checked at once.

*input* _name_[*[*_count_*]*]*:* _dtype_*[*_sizes_*]* [*sharded* _sharding_] [*=* _source_]
	An array that the program is given. Without a sharding it adopts the layout
	that its file records, or else gets one by propagation. The type may be left
	out where the source has one. With a _count_, _name_ is a list of that many
	inputs, a _family_: *w[0]*, *w[1]*, ... In a family's type, sharding and source,
	*i* is the member's number; so is *{i}* in the strings given to *load*. Each member
	has random numbers of its own.

*input* _name_ [*sharded* _sharding_] *=* _dict_
	An input for each array of a dict, which may hold further dicts, lists and tuples:
	_name_*['w']*, ... Each is a source with a shape, such as *zeros((8, 4))*. The _sharding_ may be
	a tree too.

*input* _name_*:* _dtype_*[*_sizes_*]* *per process* [*=* _source_]
	An array of which each process has its own; *{process}* in the strings given to
	*load* is its number. Only *process_allgather* can use it.

*output* _name_[*,* ...] [*sharded* _sharding_] [*=* _expression_]
	A result, which the _expression_ also binds. A tree of arrays gives an output for
	each: _name_*[0]*, _name_*['w']*, ... Its _sharding_ may be a tree too. What no output
	needs is not computed.

*show* _what_
	Prints something once the program is planned: *shards(*_x_*)*, a table of who holds
	what; *grid(*_x_*)*, a picture; *spec(*_x_*)*, *hlo(*_x_*)* or *sdy(*_x_*)*, its sharding in that
	notation; *value(*_x_*)*, its elements, under *run*; *plan* or *hlo*, for the whole
	program. Any other expression prints its value; for an array, that is its type,
	sharding and grid, and its elements if it has no more than 1,000. An expression
	that stands alone at the top level is shown too.

*assert* _condition_ [*,* _message_]
	Checked once the whole program is planned. A failure prints both sides of each
	comparison, and the exit status is 1. The condition can use the functions under
	"Facts about the plan" below. One on elements, with *allclose* or an array that
	has to be true everywhere, is checked by *run*; *plan* passes over it with a note.

An array whose elements are shown or checked is computed even if no output needs it,
and what that moves counts in the plan. Checking a slice of an array moves nothing.

## Statements

These are Python's: assignments, with nested and starred unpacking; *def*, with defaults,
*\*args*, *\*\*kwargs*, keyword-only parameters, closures, decorators and docstrings; *return*;
*if*, *elif* and *else*; *for* and *while*, with *break* and *continue*; *pass*, *del*, *global*,
*nonlocal*, *raise*, *with* and *import*. Type annotations are read and have no effect.
There are no classes, generators or *try*.

- *for* and *while* are unrolled. A loop that stays a loop is *scan* or *fori_loop*.
- *+=* and its kin bind a new value, even to a list. *append* and _items_*[*_i_*] =* change it.
- *import* takes jax and its modules, numpy, math, functools, and typing for annotations.
  None is needed: *jax*, *jnp*, *lax*, *nn*, *np*, *math*, *P* and *partial* are always there.
- *with* takes a mesh, *set_mesh*(mesh) or *named_scope*(name).
- *raise* stops the program, with status 2.

Reports call the names in a function by a path: *layer[3].q* is *q* in the fourth call of
*layer*, and *layer[3].d(q)* is the gradient with respect to it.

## Expressions

From the loosest binding to the tightest: *lambda*; _a_ *if* _condition_ *else* _b_; *or*; *and*; *not*;
comparisons, *in* and *is*; *|*; *^*; *&*; *<<* *>>*; *+* *-*; *\** */* *//* *%* *@*; unary *-* *+* *~*; *\*\** and *on*;
calls, indices and attributes.

Besides arrays there are 64-bit integers, floats, *True*, *False*, *None*, strings and
f-strings, tuples, lists, sets and dicts, with comprehensions. Lists and dicts have
Python's methods, and strings have *join*, *split*, *startswith*, *endswith*, *replace*, *strip*,
*upper*, *lower* and *format*. A dict's keys also read as attributes, so *config.width* needs no
class. Of a repeated key the last value counts. *inf*, *nan*, *pi*, *newaxis*, and *KiB* to *PiB* are predefined.

Strings have Python's escapes, but for *\\N* and some octal ones: only those of one digit, and
those of three up to *\\177*, are read. Any other backslash stays, so the *\\22* of a sharding
pasted from MLIR reaches the reader of notations.

Unlike in Python, a tuple equals a list of the same items, and a set keeps the order in which it was
made. *range*, *zip*, *enumerate*, *map*, *iter* and generator expressions give lists, which are made at once
and which a loop does not use up.

An array has *shape*, *ndim*, *size*, *nbytes*, *dtype*, *T*, *mT* and *sharding*; a mesh has *shape*
(*m.shape["x"]*), *size* and *axis_names*; a dtype has *itemsize*. The functions that are
methods in JAX are methods here: *x.reshape(4, 2)*, *x.sum(axis=0)*, *x.astype(bf16)*. A
function, dtype or constant may follow *jnp.*, *np.*, *jax.lax.*, *jax.nn.*, *jax.sharding.*,
*math.* and the like.

*x.sharding* can lay out another array, as in *out_sharding=x.sharding*. If the program has
written it, for an input or with a constraint, it also has a *spec*, which is a tuple. If not,
propagation gives the two arrays, which must be of one shape, the same sharding.

An index is made of integers, slices (negative bounds and steps too), *None* and *...*,
and lists or arrays of integers, which broadcast together and are clipped to the size.
*x.at[*_index_*].set(*_values_*)* gives an updated array; see "Indexing" below.

Curly quotes, non-breaking spaces and the typeset minus mean what they look like.

## Dtypes

These compute: *pred*, *s8*, *u8*, *s32*, *s64*, *f16*, *bf16*, *f32* and *f64*. These can be laid out and
moved: *s16*, *u16*, *u32*, *u64*, *c64*, *c128*, *f8e4m3fn*, *f8e5m2*, *f8e8m0fnu*, *f8e4m3fnuz* and
*f8e5m2fnuz*. *astype* converts to and from all that are not complex, and they can be
multiplied under a *preferred_element_type* that computes. NumPy's names, such as *float32* and *bool*, work too.

Operands are promoted as in JAX. Python's numbers are weak: *x \* 0.5* keeps the dtype
of a float _x_. Left to themselves they become *s32* and *f32*, as does *arange*. *s64* and *f64*
are never narrowed, and an *s64* that has to become a float becomes *f64*. *sum* and *prod*
of *pred*, *s8* and *u8* give *s32*, and so does *s8* with *u8*.

A number that an integer dtype cannot hold is refused where an array is made of it, as in
*array([300], u8)* or an input's source. As an operand it wraps, as in JAX.

The results of *np.* functions and of *finfo* are not weak: for a *bf16* _x_, *x / np.sqrt(2)*
is *f32*, as in JAX, and *x / math.sqrt(2)* is *bf16*.

## Shardings

*P("x", None, ("y", "z"))*
	JAX's partition spec: for each dimension, the mesh axes that split it, major
	first. Dimensions that are left out are whole. Sizes need not divide evenly. An
	entry *UNCONSTRAINED* is left to propagation. With *unreduced={"y"}*, the devices
	along *y* hold partial sums.

*index_map({0: [s\_[0:4], s\_[6:8]], 1: s\_[4:6]}, mode=REPLICA)*
	Each device's chunks, as under NOTATIONS. The dict may be computed:
	*{d: s\_[d::4] for d in range(4)}*. Propagation does not see through a layout that
	is no spec.

*naive*
	The first dimension over the first mesh axis if it divides, else replicated.

*"{devices=[2,2]<=[4]}"*
	A string in any notation.

A sharding refers to the latest mesh at the place where it is written. _sharding_ *on*
_mesh_ names another; moving an array between meshes is a reshard like any other. In
an assertion, shardings compare by placement, whatever their notation.

## Sources

An input's source is *arange()*, *zeros()*, *ones()*, *full(*_value_*)*, *random(*_seed_*)*, a number, a
nested list, or *load(*...*)*. Each device makes or reads only its own part, and the
array is the same under every sharding and back end. *--input* overrides a source; with
neither, *run* uses seeded random numbers and says so.

With a shape these are expressions too, as in *arange(96).reshape(12, 8)* and
*zeros((4, 4))*, and are made on each device that needs them. *load* in an expression
declares an input of the type that the file records. A relative path starts at the
folder of the program's file.

# TRANSFORMATIONS

Each takes and gives _trees_: tuples, lists and dicts, nested to any depth, with *None* for no
array. They nest in any order. Their ops are JAX's, in JAX's order, so the shardings are too.

```
mesh m(data=2, model=2)
input x: f32[8, 4] sharded P("data") = random(1)
input w: f32[3, 4, 4] sharded P(None, None, "model") = random(2)

@jax.checkpoint
def layer(h, weight):
    return jnp.tanh(h @ weight), None

def loss(params):
    h, _ = lax.scan(layer, x, params["layers"])
    return jnp.mean(h ** 2)

output gradients = jax.grad(loss)({"layers": w})
assert gradients["layers"].sharding == w.sharding
```

An array that a function makes under *vmap*, *checkpoint*, *shard_map*, a loop or a branch
leaves it only as a result. Its elements cannot be shown there, nor under *vmap* its sharding.

## Derivatives

*grad*(f, argnums=0, has_aux=False, allow_int=False), *value_and_grad*(...)
	The function that gives the gradient of f, or its value and its gradient.

*vjp*(f, \*primals, has_aux=False), *linearize*(...), *jvp*(f, primals, tangents, has_aux=False)
	f's value, with its pullback, its pushforward, or its tangent. An integer's tangent is 0.

*jacfwd*(f, argnums=0, has_aux=False), *jacrev*, *jacobian*, *hessian*
	The function that gives f's Jacobian, or its second derivatives.

*stop_gradient*(x)
	x, as a constant to every derivative.

*checkpoint*(f, prevent_cse=True, policy=None, static_argnums=None), or *remat*
	f, computed again in the backward pass instead of keeping its values. Weights that it
	gathers are gathered again. The _policy_ says what is kept after all. A loop, a branch
	or a *shard_map* in f that has such an op keeps its carries and results too.

*checkpoint_name*(x, name)
	x, under a name that a policy can keep.

*custom_jvp*(f, nondiff_argnums=None), *custom_vjp*(...)
	f, with the derivative that *f.defjvp(*_rule_*)* or *f.defvjp(*_fwd_*,* _bwd_*)* gives it.
	A further derivative goes through the rule's own ops. *jvp* and *linearize* refuse a *custom_vjp*.

The policies are *checkpoint_policies.everything_saveable*, *checkpoint_policies.nothing_saveable*,
*checkpoint_policies.dots_saveable*, *checkpoint_policies.checkpoint_dots*,
*checkpoint_policies.dots_with_no_batch_dims_saveable*,
*checkpoint_policies.checkpoint_dots_with_no_batch_dims*,
*checkpoint_policies.save_only_these_names*,
*checkpoint_policies.save_any_names_but_these*,
*checkpoint_policies.save_anything_except_these_names*,
*checkpoint_policies.save_from_both_policies*.

As in JAX, reverse mode cannot go through *while_loop*, and *pmax* and *pmin* have no
derivative. Here, neither has *digamma*, nor the factor of *x.at[*_array_*].multiply*.
*--verify* evaluates the same graph as the run, so it says nothing about a custom rule.

## Batching, loops and branches

*vmap*(f, in_axes=0, out_axes=0, axis_size=None, spmd_axis_name=None)
	f, applied to each slice of its arguments. It has no _axis_name_ for collectives.

*scan*(f, init, xs=None, length=None, reverse=False, unroll=1)
	A loop over the rows of _xs_. Its body is planned once and counted for each trip,
	whatever _unroll_ is.

*fori_loop*(lower, upper, body_fun, init_val, unroll=None)
	A *scan* if the bounds are Python integers, and else a *while_loop*.

*while_loop*(cond_fun, body_fun, init_val)
	A loop whose number of trips depends on the data. A plan counts one trip.

*cond*(pred, true_fun, false_fun, \*operands), *switch*(index, branches, \*operands)
	One of several functions. Where examples or devices may disagree, all are computed,
	and no gradient comes from those that are not taken.

*lax.map*(f, xs, batch_size=None), *lax.associative_scan*(fn, elems, reverse=False, axis=0)
	As in JAX.

*jit*(f, in_shardings=None, out_shardings=None, ...)
	f, with those shardings as constraints. As under another *jit*, every Python value is
	static already, and nothing is donated; see *donate*.

## Manual regions

*shard_map*(f, mesh=None, in_specs, out_specs, axis_names=None, check_vma=True)
	f, run by each device on its own shards. The mesh is the latest by default. Axes that
	_axis_names_ leaves out are still sharded by propagation.

As in JAX, each value is known to vary along some manual axes. A result may vary only
along those that its spec names, and the gradient of a value that does not vary is summed
over the devices. *check_vma=False* gives up both. A loop's carry varies as much as it has to.

*psum*(x, axis_name), *pmean*, *pmax*, *pmin*
	A reduction over the devices along an axis, or a tuple of axes.

*psum_scatter*(x, axis_name, scatter_dimension=0, tiled=False)
	This device's part of the sum.

*all_gather*(x, axis_name, axis=0, tiled=False)
	Every device's x, stacked or concatenated.

*all_to_all*(x, axis_name, split_axis, concat_axis, tiled=False)
	This device's part of every device's x.

*ppermute*(x, axis_name, perm), *lax.pshuffle*(x, axis_name, perm)
	The x of the device that _perm_ pairs with this one, or zeros.

*axis_index*(axis_name), *axis_size*(axis_name)
	This device's position, and the number of devices.

*pvary*(x, axis_name), *pcast*(x, axis_name, to="varying")
	x, as a value that varies along those axes.

# FUNCTIONS

Arguments may be given by name. Some functions have their other names from JAX and NumPy too,
such as *concat*, *swish*, *lax.select* and *PartitionSpec*, and so have parameters, such as _a_ and _dimension_.

Functions that are listed without a description are JAX's; in the REPL, *:help* _name_ gives their parameters. A
prefix such as *lax.* may be left out where no other function has the name. A name that JAX has
and meshard lacks, such as *jax.random* or *jnp.fft*, is refused with the way out: lower the
function with JAX, and give meshard the module (see MODULES).

*out_sharding=*_sharding_ puts a result under *with_sharding_constraint*. It is taken by *matmul*, *dot*,
*dot_general*, *tensordot*, *ragged_dot*, *conv_general_dilated*, *take*, *one_hot*, *broadcast_in_dim*,
*einsum*, *reshape*, *ravel*, *broadcast_to*, *repeat*, *iota*, *astype*, the methods of *x.at[*_index_*]*, and
the functions under "Sources" but *load* and *donate*. *device=* means the same.

## Elementwise

Operands broadcast, and may be numbers or nested lists.

*abs*(x), *negative*(x), *square*(x), *sqrt*(x), *exp*(x), *log*(x), *sin*(x), *cos*(x), *tanh*(x), *isnan*(x)
	As in NumPy.

*isinf*(x), *isfinite*(x), *sign*(x), *reciprocal*(x), *log1p*(x), *expm1*(x)
	Likewise.

*floor*(x), *ceil*(x), *round*(x, decimals=None), *lax.round*(x)
	x rounded down, up, or to the nearest: halves go to even, but under *lax.round* away
	from 0. Without _decimals_ a number gives an integer, as in Python. With them *round*
	takes a number's exact value, and *np.round* scales it first.

*leaky_relu*(x, negative_slope=0.01)
	x, scaled where it is negative.

*rsqrt*(x), *sigmoid*(x), *relu*(x), *silu*(x)
	In turn: 1 / sqrt(x), 1 / (1 + exp(-x)), maximum(x, 0) and x \* sigmoid(x).

*gelu*(x, approximate=True)
	Gaussian error linear unit, in its tanh form if approximate.

*add*, *subtract*, *multiply*, *divide*, *floor_divide*, *remainder*, *power*
	Of (x, y): the operators + - \* / // % and \*\*.

*equal*, *not_equal*, *less*, *less_equal*, *greater*, *greater_equal*
	Of (x, y): the operators == != < <= > and >=.

*maximum*(x, y), *minimum*(x, y)
	The larger or the smaller of each pair of elements; NaN wins.

*logical_and*(x, y), *logical_or*(x, y), *logical_xor*(x, y), *logical_not*(x)
	Any element but zero counts as true.

*clip*(x, min=None, max=None)
	x, held between two bounds.

*where*(condition, x, y)
	x where the condition holds, y elsewhere.

*astype*(x, dtype)
	x converted to another dtype.

*tril*(x, k=0)
	x with zeros above its k-th diagonal.

*triu*(x, k=0)
	x with zeros below its k-th diagonal.

*one_hot*(x, num_classes, dtype=f32, axis=-1)
	A new axis, with a 1 at each index in x.

Also *tan*, *arcsin*, *arccos*, *arctan*, *arctan2*, *sinh*, *cosh*, *arcsinh*, *arccosh*,
*arctanh*, *cbrt*, *log2*, *log10*, *erf*, *erfc*, *erfinv*, *lgamma*, *digamma*,
*fmod*, *bitwise_and*, *bitwise_or*, *bitwise_xor*, *invert*, *left_shift*,
*right_shift*, *shift_right_arithmetic*, *shift_right_logical*, *bitcast_convert_type*,
*exp2*, *positive*, *rint*, *trunc*, *signbit*, *copysign*, *heaviside*, *hypot*,
*fmax*, *fmin*, *float_power*, *deg2rad*, *rad2deg*, *sinc*, *isposinf*, *isneginf*,
*isclose*, *nan_to_num*, *logaddexp*, *logit*, *xlogy*, *xlog1py*, *select*,
*lax.clamp*, *lax.div*, *lax.rem*, *lax.select_n*.

Of *jax.nn*, also *softplus*, *log_sigmoid*, *soft_sign*, *squareplus*, *mish*, *elu*, *celu*, *selu*,
*relu6*, *hard_tanh*, *hard_sigmoid*, *hard_silu*, *hard_swish*, *sparse_plus*,
*sparse_sigmoid*, *identity*, *glu*, *standardize*, *log1mexp*.

## Contraction

_precision_ and _optimize_ are accepted and ignored.

*matmul*(a, b, precision=None, preferred_element_type=None)
	a @ b: matrix products, with batch dimensions broadcast.

*dot*(a, b, precision=None, preferred_element_type=None)
	The sum over a's last axis and b's second to last.

*einsum*(subscripts, \*operands, optimize=None, precision=None, preferred_element_type=None)
	Sums of products, as in "bij,bjk->bik".

*outer*(a, b)
	Every element of a times every element of b.

*dot_product_attention*(query, key, value, bias=None, mask=None, scale=None, is_causal=False, ...)
	That of *jax.nn*, with all its arguments, fused as in FlashAttention under any
	_implementation_. A loop goes over blocks of keys, and the backward pass computes each
	block's scores again. So the scores are never in memory but for one block, of at most
	as many keys as a head has elements, or 16. A run computes masked blocks too;
	a time estimate skips them, as a kernel would.

*ragged_dot*(lhs, rhs, group_sizes, precision=None, preferred_element_type=None)
	Each group of consecutive rows of _lhs_, times that group's matrix of _rhs_.

Also *dot_general*, *tensordot*, *vdot*, *vecdot*, *inner*, *kron*, *cross*, *trace*,
*convolve*, *lax.batch_matmul*, *linalg.matrix_power*, *lax.conv_general_dilated*,
*lax.conv*, *lax.conv_transpose*, *lax.conv_dimension_numbers*.

## Movement

*reshape*(x, \*shape)
	The same elements in another shape; one size may be -1.

*ravel*(x)
	x in one dimension.

*transpose*(x, \*axes)
	x with its axes in another order; reversed by default.

*swapaxes*(x, axis1, axis2)
	x with two axes exchanged.

*moveaxis*(x, source, destination)
	x with some axes moved.

*expand_dims*(x, axis)
	x with new dimensions of size 1.

*squeeze*(x, axis=None)
	x without dimensions of size 1.

*broadcast_to*(x, shape)
	x stretched to a shape.

*tile*(x, reps)
	The whole of x, repeated along each dimension.

*repeat*(x, repeats, axis=None)
	Each element of x, repeated along an axis.

*concatenate*(arrays, axis=0)
	Arrays joined along an axis.

*stack*(arrays, axis=0)
	Arrays joined along a new axis.

*split*(x, indices_or_sections, axis=0)
	A list of equal parts of x, or of the parts between indices.

*pad*(x, pad_width, mode="constant", constant_values=None, stat_length=None, end_values=None, reflect_type=None)
	x with a border of any width, as in NumPy. The other modes are edge, wrap, reflect,
	symmetric, linear_ramp, maximum, minimum, mean and empty. Each takes only its own option.

*roll*(x, shift, axis=None)
	x shifted, with what falls off one end coming in at the other.

*flip*(x, axis=None)
	x reversed along some axes.

*iota*(dtype, shape, axis=0)
	An array whose elements are their own index along an axis.

Also *hstack*, *vstack*, *dstack*, *column_stack*, *append*, *unstack*, *array_split*,
*fliplr*, *flipud*, *matrix_transpose*, *diag*, *diagonal*, *atleast_1d*, *atleast_2d*,
*broadcast_arrays*, *broadcast_in_dim*, *copy*, *lax.broadcast*, *lax.pad*, *lax.split*,
*lax.slice*, *lax.slice_in_dim*, *lax.index_in_dim*.
*roll* takes a shift that is an array, and *repeat* an array of counts with _total_repeat_length_.

## Indexing

*x.at[*_index_*].set*(values, mode=None, wrap_negative_indices=True)
	x with _values_ at the index. *add*, *subtract*, *multiply*, *divide*, *power*, *min* and *max*
	combine them with the elements there, once for each time an index occurs. An index out of
	bounds is dropped, or clipped under *mode="clip"*. _indices_are_sorted_ and _unique_indices_
	are accepted and change nothing.

*x.at[*_index_*].get*(fill_value=None, mode=None, wrap_negative_indices=True)
	*x[*_index_*]*. Under *mode="fill"* an index out of bounds gives _fill_value_: by default NaN,
	True, or the integer that is farthest from 0.

*take*(x, indices, axis=None, mode=None, fill_value=None)
	The slices of x at some indices. Unlike JAX's, the default mode is "clip", in which a
	negative index gives the first slice. In "wrap" and "fill", as in *x[*_indices_*]*, it counts
	from the end. A _fill_value_ implies "fill".

*take_along_axis*(x, indices, axis=-1, mode=None, fill_value=None)
	From each row of x along an axis, the elements at that row's indices. The mode is
	"fill" by default, or "clip".

*dynamic_slice*(x, start_indices, slice_sizes, allow_negative_indices=True)
	A window of x whose starts may be scalar arrays. A negative start counts from the end,
	and a window that sticks out is moved back as a whole.

*dynamic_update_slice*(x, update, start_indices, allow_negative_indices=True)
	x with such a window replaced.

*dynamic_slice_in_dim*, *dynamic_index_in_dim*, *dynamic_update_slice_in_dim*, *dynamic_update_index_in_dim*
	The same along one axis, with lax's arguments.

Also *put_along_axis*, *segment_sum*, *segment_prod*, *segment_max*, *segment_min*,
*bincount*, *nonzero*, *flatnonzero*, *unravel_index*, *searchsorted*, *digitize*,
*isin*, *interp*.
As under *jit*, each needs the size of its result: _num_segments_, _length_ or _size_.

## Reduction

_axis_ is an integer or a tuple of them; *None* means all. The reductions and the softmaxes also take
_where_ by name, and some _initial_, as in JAX.

*sum*(x, axis=None, dtype=None, keepdims=False)
	The sum over some axes. Given only a list, it adds the items as Python's does, whereas
	*np.sum* and *jnp.sum* stack a list of arrays and add all their elements.

*prod*(x, axis=None, dtype=None, keepdims=False)
	The product over some axes, or of a list; *np.prod* is like *np.sum*.

*max*(x, axis=None, keepdims=None)
	The largest over some axes, or of some numbers. A list of lists or of tuples is an array;
	with *key=tuple* they are compared as in Python.

*min*(x, axis=None, keepdims=None)
	The smallest over some axes, or of some numbers.

*all*(x, axis=None, keepdims=False)
	Whether all are nonzero.

*any*(x, axis=None, keepdims=False)
	Whether any is nonzero.

*argmax*(x, axis=None, keepdims=False)
	The first index of the largest.

*argmin*(x, axis=None, keepdims=False)
	The first index of the smallest.

*mean*(x, axis=None, dtype=None, keepdims=False)
	The mean over some axes.

*var*(x, axis=None, ddof=0, keepdims=False)
	The variance over some axes.

*std*(x, axis=None, ddof=0, keepdims=False)
	The standard deviation over some axes.

*softmax*(x, axis=-1)
	exp(x), scaled to sum to 1 along an axis.

*log_softmax*(x, axis=-1)
	The logarithm of softmax(x).

*special.softmax*(x, axis=None), *special.log_softmax*(x, axis=None)
	Those of *jax.scipy.special*, over all axes by default.

*logsumexp*(x, axis=None, keepdims=False)
	log(sum(exp(x))), without overflow.

Also *average*, *ptp*, *count_nonzero*, *array_equal*, *nansum*, *nanmean*, *nanmax*,
*nanmin*, *median*, *quantile*, *percentile*, *linalg.norm*, *linalg.vector_norm*,
*lax.reduce_sum*, *lax.reduce_max*, *lax.reduce_min*, *lax.argmax*, *lax.argmin*.

Cumulative: *cumsum*, *cumprod*, *cumulative_sum*, *diff*, *lax.cumsum*, *lax.cumprod*,
*lax.cummax*, *lax.cummin*, *lax.cumlogsumexp*.

Sorting, which is always stable and exact: *sort*, *argsort*, *top_k*, *lax.sort*, *lax.sort_key_val*, *lax.approx_max_k*,
*lax.approx_min_k*.

*lax.reduce_window* pools. Each window takes the initial value once, and skips padding.

## Sources

*arange*(start=None, stop=None, step=1, dtype=None)
	Evenly spaced numbers; as an input's source, 0, 1, 2, ... in row-major order.

*zeros*(shape=None, dtype=None)
	0 everywhere.

*ones*(shape=None, dtype=None)
	1 everywhere.

*full*(shape, fill_value=None, dtype=None)
	One value everywhere; as an input's source, full(value).

*zeros_like*(x, dtype=None)
	0 in the shape of x.

*ones_like*(x, dtype=None)
	1 in the shape of x.

*full_like*(x, fill_value, dtype=None)
	One value in the shape of x.

*eye*(n, m=None, k=0, dtype=None)
	A matrix with ones on its k-th diagonal. A dtype may stand in the place of _k_.

*random*(seed=0, shape=None, dtype=None)
	Floats in [-1, 1) or integers in [0, 16), the same however they are sharded.

*array*(elements, dtype=None)
	An array from a nested list.

*load*(path, name=None)
	A .npy file, a folder of chunks, or one tensor of a checkpoint.

*donate*(\*inputs)
	Lets outputs of the same type and sharding take the memory of these inputs or trees of
	inputs, as *donate_argnums* does. The peak counts each such pair once, and an export says so.

Also *linspace*, *logspace*, *geomspace*, *tri*, *indices*, *meshgrid*, *tril_indices*,
*triu_indices*, *diag_indices*, *empty*, *empty_like*.

## Placement

*P*(\*entries, unreduced=None, unreduced_kind=SUM)
	A partition spec: the mesh axes that split each dimension. The kind is SUM, PROD, MIN or
	MAX, or JAX's *UnreducedKind.sum*, *.min* or *.max*.

*NamedSharding*(mesh, spec)
	spec on mesh.

*index_map*(chunks, mode=REPLICA)
	A layout that lists each device's chunks; the mode says what overlap means.

*make_2d_index_map*(i_partitions, j_partitions, devices, mode=REPLICA)
	An index map of blocks between row and column boundaries, each on a set of
	devices.

*with_sharding_constraint*(x, sharding)
	x in a layout, which propagates both ways. Both may be trees.

*reshard*(x, sharding)
	x moved to a layout, which does not propagate back to it.

*change_mode*(x, mode)
	x in the same chunks, with overlap meaning REPLICA, SUM, PROD, MIN or MAX.

*barrier*(x)
	x itself, but no reshard is reused across the barrier.

*process_allgather*(x, tiled=False)
	Every process's x, stacked or concatenated, whole on every device.

*process_count*()
	The number of processes.

*device_count*()
	The number of devices found.

## Facts about the plan

Only *assert* and *show* can use these. A step counts for *bytes_moved(value=*_x_*)* if it moves _x_, or
a part of the expression that makes _x_; one over several axes counts for each.

*sharding*(x)
	The sharding that propagation gives x.

*output_sharding*(x)
	The layout in which the output x is delivered.

*count*(op=None)
	How many steps move data, such as count("all-gather").

*bytes_moved*(axis=None, value=None)
	The bytes that devices receive: in all, along one mesh axis, or for one value.

*peak_bytes*()
	The most memory that any device holds at once.

*flops*()
	The floating-point operations of the busiest device.

*allclose*(x, expected, rtol=1e-5, atol=1e-6)
	Whether abs(x - expected) <= atol + rtol \* abs(expected) everywhere; checked
	by run.

## At compile time

*len*(items)
	The number of items, or the size of an array's first dimension.

*range*(start, stop=None, step=1)
	A list of integers, as in Python.

*enumerate*(items, start=0)
	A list of (index, item) pairs.

*zip*(\*lists, strict=False)
	A list of tuples, with one item from each list.

*reversed*(items)
	A list of the items, last first.

*tuple*(items)
	The items as a tuple.

*list*(items)
	The items as a list.

*slice*(\*bounds)
	start:stop:step as a value, as in Python.

*int*(number)
	A number rounded towards zero.

*float*(number)
	A number, or "inf" or "-inf", as a float.

*finfo*(dtype)
	The min, max, eps and tiny of a float dtype.

*print*(\*values, sep=" ")
	Shows a line once the program is planned. As under *jit*, an array appears as its type.

Of Python, also *iter*, *next*, *math.isclose*, *math.hypot*, *math.radians*, *math.degrees*,
*dict*, *set*, *sorted*, *map*, *filter*, *divmod*, *str*, *repr*, *format*,
*isinstance*, *callable*, *getattr*, *ValueError*, *TypeError*, *NotImplementedError*,
*functools.partial*, *functools.reduce*, *functools.wraps*, *math.log*, *math.trunc*,
*math.pow*, *math.gcd*, *math.lcm*, *math.isqrt*, *math.factorial*, *math.comb*.
Bare *sum*, *min*, *max*, *all*, *any*, *pow* and *bool* are NumPy's, and *math.isnan* gives an array.

Of trees, under *jax.tree* or *jax.tree_util*: *tree.map*, *tree.leaves*, *tree.structure*, *tree.unflatten*, *tree.flatten*,
*tree.reduce*, *tree.all*, *tree.map_with_path*, *tree.keystr*.

Of types: *shape*, *ndim*, *size*, *isscalar*, *broadcast_shapes*, *dtype*, *iinfo*,
*result_type*, *promote_types*, *issubdtype*, *Array*, *typeof*, *eval_shape*.

*named_scope*, *named_call* and *block_until_ready* change nothing.

# PROPAGATION AND PARTITIONING

A value with no declared sharding gets the one that JAX would give it. Shardings flow
forward and backward through the program, elementwise ops first, and only ever gain
axes. A closed *with_sharding_constraint* also settles its operand, unless that has a
sharding already or another constraint on it disagrees. An input or output that is left
to propagation takes only whole axes that divide it evenly. Nothing flows through
*reshard*, an index map, or from one mesh to another.

Inputs, outputs, constraints and *reshard* are always made in their layouts. Any other
sharding is a prediction, which meshard skips where that moves fewer bytes:

- Each op runs in the cheapest way found for the whole program, among those that split
  its work at least as much as its result is split. The search is narrower in long
  programs. It minimises bytes moved or, on a topology of version 2, the time within the memory.
- A copy that has been fetched is used again, and a larger copy that a later line needs
  is fetched early to serve the smaller. So a copy may stay in memory between its uses.
  No copy is used across *barrier* or *reshard*, or across a constraint on a slice, pad,
  tile or other rearrangement.
- Slices, pads, tiles, rolls, flips, transposes and concatenations fetch only what
  their reader's tile takes of them, until a chain of them has more than 256 strided
  pieces.
- Partial sums of 32- and 64-bit types may be added, scaled, reshaped and summed
  further before they are folded.
- Constants are made wherever they are needed, and what no output, *show* or *assert*
  needs is not computed.

A program with a transformation, a sort, a cumulative sum, a convolution or a cast to a dtype
that does not compute is planned as a module is (see MODULES): equal ops are merged, and no
product is split less than XLA splits it. In any other, each line is run as it is written.

Elementwise ops, reductions and products work on an index map where it lies. An
elementwise result takes the map of the first operand that has one. A reduction's result
stays in its mode, and a product's in *SUM*, until its value is needed. Any other op
fetches its operand into a spec, and the plan says so.

Peak memory counts the arrays that are live on the fullest device. Inputs and outputs
count until the end; a transfer's staging does not count.

# NUMERICS

Every back end gives JAX's results in the special cases:

- *maximum*, *minimum*, *max* and *min* keep NaN, and put 0.0 above -0.0.
- Integers wrap on overflow. A signed *x // 0* is -1 if x is 0 and otherwise -2; an unsigned
  one is the largest value; *x % 0* is 0. An integer array as an exponent counts with its
  low six bits.
- A float becomes an integer by dropping its fraction. It saturates, and NaN becomes 0.
- Each operation on f16 or bf16 is done in f32 and rounded. A sum or a matrix product
  accumulates in f32 or wider, and rounds once on each device. The devices' partial results
  travel in their own dtype, are summed or multiplied in f32, and are rounded once more.
- A sum of several terms starts from 0.0, so one of negative zeros is 0.0. That of a single
  term is the term.

Unlike XLA on a CPU, meshard keeps subnormal numbers, and never turns a division into a
multiplication by the reciprocal. On the CPU, f32 *exp*, *log*, *tanh* and *sigmoid* are within
four units in the last place, and long f32 sums are carried in f64.

Partial values are reduced in an order that the plan fixes. So on one kind of processor, a
CPU run gives the same bits at any number of threads or processes, with or without
*--isolate*. Another mesh or sharding adds in another order, and may differ in the last
bits.

# VERIFICATION

*run --verify* evaluates the program again, unsharded and element by element, with
arithmetic and loops of its own for every op and dtype. It shares with the run only the
inputs' and constants' values, and the expansion of composite ops into simpler ones.
Every chunk of every output is compared, and partial values are reduced first.

Integers, moved data and correctly rounded operations on exact operands (*+ - \* /* and
*sqrt*) must agree exactly, in the sign of a zero too. For other floats, *--verify* works
out bounds that hold for any order of summation, for f16 and bf16 parts rounded on
each device (but not after every part is added), and for functions such as *exp* that are off by up to 16 units in the
last place. A scatter or a windowed reduction may round after every element. TF32 is
not allowed for.

A comparison that these bounds leave open may go either way, and an index that follows
from it may be any that it allows. Elements that a sort or a top-k cannot tell apart may
take each other's places. Of several writes of a scatter to one element, any may stay.

Such bounds widen with every product. So a float must also stay near the reference's
best estimate: within 1% of the array's mean size, plus a multiple of the most that
any element moved when rounding errors were drawn at random. Where that estimate is
finite, NaN and infinity fail, unless an open comparison leads to them. If most of an output
could be wrong by its own size and still pass, a note says so.

No bound is known through a loop's or branch's condition, a *ragged_dot*'s group sizes or a
generator's state that rounding could change. Nor is one known through a reducer that rounds
floats and is no plain sum or product, as in *cumlogsumexp*, since StableHLO leaves its order
open. Such outputs are compared with the best estimate where there is one.
A note names the op, and the run does not count as verified.

# MODULES

A module is the text that *jax.jit(f).lower(...).as_text()* prints: StableHLO, CHLO,
*func* and Shardy, in MLIR's pretty or generic form. Its first words tell it from a
program. Its entry point is *@main*, or else its only public function.

*Shardings*
	Shardy's are read as they are, and may be uneven. GSPMD's (*mhlo.sharding*) are put on
	the mesh of fewest axes that fits their tile assignments, with axes *a*, *b* and so
	on. A module with neither runs on one device. Shardy drops axes from an uneven argument
	or result until it divides. meshard plans it as declared, says so in a note, and gives
	Shardy's sharding as its *sdy* in JSON.

*Propagation*
	As in Shardy, with priorities, open dimensions, replicated axes, sharding groups, barriers,
	manual computations and an *sdy.sharding_rule* on any op. Shardings also pass through CHLO
	ops and composites, as they do when JAX compiles. Shardy's pipeline alone stops at these.

*Host offloading*
	An argument or result of memory kind *pinned_host* or *unpinned_host* lies on the host,
	and so does what *jax.device_put* or a checkpoint policy moves there. It stays there while it
	is only carried, sliced, rearranged or stacked, and takes none of the device's memory.
	Arithmetic is counted on the device, even under *compute_on*. In a run, offloading is a copy
	within the back end's memory.

*Along a sharded dimension*
	A lookup or scatter moves indices and rows, and a convolution or pooling its halo. A
	cumulative reduction moves each shard's total. A top-k moves each shard's k candidates,
	where k is at most a quarter of a shard. An approximate top-k is computed exactly.

*Names*
	With *as_text(debug_info=True)* an input has JAX's name for it, such as
	*params['w']*, and otherwise *arg0*, *arg1* and so on. An output has its
	*jax.result_info*, or else *result0*. A value is *main/%12*, or *main/%12#1* among
	several results. Where an earlier region of the function has a *%12* too, it is
	*main/%12~2*.

*Sources*
	An op's source is the innermost frame that is not in JAX, Flax, Optax or an
	installed package. If there is none, it is the innermost frame of all.

*Accepted, without effect*
	Layouts within a device, frontend attributes and *result_accuracy*.

*Refused*
	A truncated module, elided constants, several replicas (*pmap*), recursion, and any op or
	attribute that meshard does not know. The error has the line, the op and its Python source.

## Ops that are planned and run

Names without a dialect are StableHLO's.

*Elementwise*
	abs, add, and, atan2, bitcast_convert, cbrt, ceil, clamp, compare, complex, convert,
	cosine, count_leading_zeros, divide, exponential, exponential_minus_one, floor, imag,
	is_finite, log, log_plus_one, logistic, map, maximum, minimum, multiply, negate, not, or,
	popcnt, power, real, reduce_precision, remainder, round_nearest_afz, round_nearest_even,
	rsqrt, select, shift_left, shift_right_arithmetic, shift_right_logical, sign, sine, sqrt,
	subtract, tan, tanh, xor

*Constants and shapes*
	broadcast, broadcast_in_dim, concatenate, constant, get_dimension_size, iota, pad, reshape,
	reverse, slice, transpose

*Sizes as operands*
	dynamic_broadcast_in_dim, dynamic_gather, dynamic_iota and dynamic_reshape, with a static
	result type; dynamic_conv, dynamic_pad and real_dynamic_slice, if the operands that decide
	the shape are constants too

*Indices and order*
	dynamic_slice, dynamic_update_slice, gather, scatter, sort

*Reductions and products*
	batch_norm_grad, batch_norm_inference, batch_norm_training, cholesky, convolution, dot,
	dot_general, fft, reduce, reduce_window, select_and_scatter, triangular_solve

*Control and the rest*
	after_all, case, composite, create_token, if, optimization_barrier, rng_bit_generator,
	while, func.call

*In a manual computation*
	all_gather, all_reduce, all_to_all, collective_broadcast, collective_permute, partition_id,
	reduce_scatter, replica_id

*CHLO*
	acos, acosh, asin, asinh, atan, atanh, bessel_i1e, conj, constant, cosh, digamma, erf,
	erf_inv, erfc, is_inf, is_neg_inf, is_pos_inf, lgamma, mulhi, next_after, polygamma,
	ragged_dot, sinh, square, tan, top_k, zeta

*A custom_call to*
	AllocateBuffer, ApproxTopK, InspectSharding, LayoutConstraint, MoveToDevice, MoveToHost,
	Sharding, annotate_device_placement, mhlo.erf, mhlo.tan, mhlo.topk

Shardy's ops run too. Each op takes the dtypes that the specification gives it: booleans,
integers of 2 to 64 bits, floats of 4 to 64 bits, and complex numbers. A float narrower than
f32 is computed in f32 and rounded. cholesky and triangular_solve need floats of 16 bits or
more. chlo.next_after needs a sign and 8 bits or more. The body of a reduction, a scatter, a
sort or a map may hold elementwise ops, constants and calls. That of a reduction or a scatter
may be wider than its arrays.

## Ops that are planned, but not run

Any other custom_call, such as a Pallas kernel, an FFI call or LAPACK; infeed, outfeed, recv and
send; and rng, whose numbers the specification leaves open.

## Ops that are neither

*Types that meshard lacks*
	tuple and get_tuple_element; uniform_quantize and uniform_dequantize; set_dimension_size, and
	any op on a dynamic shape; async_start and async_done

*Not in StableHLO's specification*
	einsum, unary_einsum, torch_index_select, chlo.scan, chlo.constant_like and the
	chlo.broadcast\_ ops

## At the edges

Where the specification leaves a result open, meshard gives XLA's.

- The start of a dynamic slice or of a gather's slice is clamped so that the slice fits.
- A scatter drops a window that does not fit, whole. This is what XLA does and JAX documents;
  the specification would keep the part that is in range.
- An integer divided by zero has all bits set, and the remainder is the dividend. Overflow
  wraps. A shift by the width or more, or by a negative count, shifts every bit out.
- A float converts to an integer with saturation, and NaN to 0.
- maximum and minimum keep NaN. chlo.top_k and *TOTALORDER* order by the bits, from -NaN
  through -0 and 0 to NaN. Every sort is stable.
- A reduction takes its initial value once, and reduce_window skips padding.
- The cholesky factor of a matrix that is not positive definite is all NaN.

# NOTATIONS

These are read on the command line, and in a program wherever a string stands
for a sharding. A paste may be wrapped over lines, and may stand within a line of a log, an
error message or a JSON record. Names may have straight, curly, escaped or no quotes.

Every part of a paste is used or refused. So a second sharding or mesh, an argument that
meshard does not know, and a list that was cut short with "..." are errors. Words after a
sharding, and what a layout cannot show, get a note on standard error.

## Types

```
f32[8,4]    bfloat16[8,4]    8x4    8,4    (8, 4)    f32[]
bf16[1024,512]{1,0:T(8,128)(2,1)}    tensor<8x4xf32>    torch.Size([8, 4])
ShapeDtypeStruct(shape=(8, 4), dtype=bfloat16)
```

Dtypes have the names that XLA, MLIR, NumPy, JAX and PyTorch print. Those narrower than a
byte count as one, as in JAX. Random keys and PyTorch's packed, quantised and *complex32*
types are shown as a dtype of their size, with a note. A memory layout in braces, or a
memory space, does not change who holds what.

A type carries its sharding in these forms. An operation of StableHLO stands for its result.

```
float32[8@(x,y),4]{U:z}    f32[8,4] P('x', None)    dt: f32[8, 4]| S(0)R
ShapeDtypeStruct(...)    Partitioned(...)    DTensorSpec(...)    Spec(...)
ArrayMetadata : ...    TensorStorageMetadata(...)    ShardedTensorMetadata(...)
```

So do a line of HLO or StableHLO, an entry of MaxText's named_shardings.json, and JAX's errors
about a size that does not divide.

## Meshes

```
x=4,y=2    {'x': 4, 'y': 2}    (('x', 4), ('y', 2))    4x2
Mesh('x': 4, 'y': 2)    Mesh(axis_sizes=(4, 2), axis_names=('x', 'y'))
Mesh(array([[0, 2], [1, 3]]), ('x', 'y'))    jax.make_mesh((4, 2), ('x', 'y'))
sdy.mesh @m = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>    mesh['x'=4,'y'=2]
DeviceMesh((dp=2, tp=4), 'cuda', stride=(4, 1))
DeviceMesh('cuda', [[0, 1], [2, 3]], mesh_dim_names=('dp', 'tp'))
init_device_mesh('cuda', (2, 2))    xs.Mesh(range(8), (2, 4), ('data', 'model'))
ici_fsdp_parallelism=-1 ici_tensor_parallelism=4
```

AbstractMesh reads as Mesh does. Axes without names are called a, b, c and so on.
PyTorch's strides give the device ids, counted from 0, unless *Mesh:* lists the ranks. A
mesh flattened from axes that are not adjacent needs that list, which
TORCH_DISTRIBUTED_DEBUG=DETAIL prints. MaxText's flags name the axis in their middle
(fsdp), and its ici and dcn sizes multiply.

A mesh that a sharding brings is used in place of the one given, but keeps that
one's device ids if it lists none.

## PartitionSpec

```
P('x', None)    P(('x', 'y'),)    jax.sharding.PartitionSpec('x')    ('x', None)
P('x', unreduced={'y'})    P(unreduced={'y'}, unreduced_kind=UnreducedKind.max)
NamedSharding(mesh=Mesh('x': 4, 'y': 2), spec=P('y',), memory_kind=device)
```

A spec has an entry for each dimension of the array; missing ones are None. Devices
along *unreduced* axes hold partial values. *UNCONSTRAINED* and *reduced* axes
count as unsharded. In a bare tuple, as in torch_xla, a number stands for that
axis of the mesh. MaxText's and Orbax's records of a NamedSharding read too, as JSON or as
printed. *unreduced_kind* needs JAX 0.11. JAX, Shardy and XLA have no partial products, so
their notations are not written for one.

*'x:(2)4'* is a sub-axis: the middle piece of x seen as an array [2, 4, rest].
meshard writes one where a layout needs it. JAX has no such name; there, split the
axis in the mesh.

## HLO

```
{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}    {replicated}
{devices=[2,1,2]0,2,1,3 last_tile_dims={unreduced}}       {maximal device=3}
{mesh['x'=4,'y'=2], [{'x':(1)2}, {'y'}]}                  GSPMDSharding({...})
{single_device[device_id=3]}                              {unreduced=max}
```

The three forms are written as *hlo*, *hlo_explicit* and *hlo_mesh*; from a spec, the first
two are JAX's strings. On a given mesh the spec is recovered whenever there is one.
Without a mesh, meshard infers the one with the fewest axes.

Along *manual* axes, and under JAX's *{V:y}*, the shape is already local: each device has
an array of its own. meshard shows these as copies and says so. It refuses
*{unknown}*, a tuple of several shardings, and a sharding whose device list was left out.

## Shardy

```
#sdy.sharding<@mesh, [{"x"}, {"y":(2)2, ?}p1], unreduced={"z"}>
#sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>    SdyArray([{'y', 'x'}, {}])
```

Open dimensions and priorities do not change the layout. The text may hold the *sdy.mesh* too.
A mesh with a device and no axes, or one named *@maximal_mesh_3*, puts the whole array on that
device. Neighbouring sub-axes are written as one, as Shardy requires.

## DTensor

```
[Shard(0), Replicate()]    (Partial('sum'), Shard(dim=1))    S(0)R    P(sum)P(sum)
(_StridedShard(dim=0, sf=2), Shard(dim=0))    S(0)[1]S(0)[0]
Spec((Shard(dim=0), Replicate()) on (16, 2048)) @ mesh: (2, 4)
(oneflow.sbp.split(dim=0), oneflow.sbp.broadcast)
```

Placements have an entry for each axis of the mesh. *P(sum)* is a partial sum unless
the mesh has an axis named sum. *Partial('avg')*, *\_MaskPartial* and a *\_NormPartial* whose
parts do not add are shown as a sum, with a note. A DTensorSpec's *shard_order*, like the *[1]* of
the short form, says which mesh axis cuts a dimension first.

## Index maps

```
{0: [s_[0:4, :], s_[6:8, :]], 1: (slice(4, 6), slice(None)), 2: []}
index_map({0: s_[::2], 1: s_[:]}, mode=SUM)
make_2d_index_map([0, 4, 8], [0, 4], [[{0, 2}], [{1}]])
```

Keys are device ids. A list is several chunks, which keep their order; a tuple, *s\_[...]*,
a slice or an integer is one. An integer keeps its dimension. Slices wrap and clamp
as in Python, and steps are 1 or more. Chunks may overlap, and a device may have none,
but every element must be held somewhere. The mode says what overlap means: equal
copies under *REPLICA*, the default, or partial values under *SUM*, *PROD*, *MIN* and *MAX*.

JAX's devices_indices_map, addressable_shards, SingleDeviceSharding and PositionalSharding
are read as index maps, and so are PyTorch's ChunkShardingSpec and lists of ShardMetadata or
ChunkStorageMetadata. The last name no ranks, so chunk _k_ is shown on device _k_.

## Uneven sizes

Specs, HLO and Shardy follow XLA: a dimension of size n in k tiles has tiles of
ceil(n/k), so the last ones may be short or empty. Placements follow PyTorch, which
cuts in that way once for each mesh axis. So 10 over two axes of size 2 is 3, 3, 3, 1
as a spec, and 3, 2, 3, 2 as placements. meshard translates only where every device
keeps its elements.

# ARRAY FILES

*load()* and *--input* read, and *--output* writes, these forms. A file must hold the
input's declared type; nothing is converted. Each process reads only the parts that
its devices hold, and replicas are read once.

_name_*.npy*
	A whole array. Versions 1 to 3 are read, in C or Fortran order and either byte
	order. NumPy stores bf16 and fp8 as raw elements (*V2*, *V1*), and so does *meshard*;
	the declared type says what they are. Any output path of neither form below is
	written as this, a pipe or _/dev/null_ too.

_name_*.safetensors*
	Whole arrays by name. Outputs that give the same path share the file. If it exists,
	they replace the tensors of their names, and its other tensors and its metadata
	stay; remove it first to start afresh. An input
	reads any of the CHECKPOINTS below; without a tensor's name, it takes the only
	tensor, or else the one named like the input.

_folder_*/*
	A file *device-*_D_*.chunk-*_K_*.npy* for each chunk, where _D_ is the device id and _K_
	counts its chunks from 0, as *meshard layout* lists them. The folder does not
	record the layout, so an input must declare the type and sharding that it was
	written in. Files of empty chunks are written, and need not be there to be read.
	Writing replaces the folder's chunk files and leaves its other files alone.

Outside REPLICA mode, chunk files hold partial values, and a whole array is their
fold. When such an input is read from a whole array, the first part that holds an
element gets its value, and the others get the identity (for a sum of floats, -0.0).

Outputs are written in a hidden folder, _.meshard-partial-ID_, beside their paths, and
renamed once all of them are complete, so an output may replace an input. Missing
folders are created, and symbolic links are followed, even to a missing file. What *kill -9* leaves behind is
removed by the next write there. Chunk files are renamed one by one; a folder that
was caught in between is refused as incomplete. Several processes need a file system
that they share.

# CHECKPOINTS

A checkpoint is one of:

- a *.safetensors* file, or a *.npy* file as one tensor;
- a Hugging Face index, _model.safetensors.index.json_;
- a folder, read through its _model.safetensors_, or else that index, or else its only
  index, or else all its *.safetensors* files;
- a folder of the safetensors files that the ranks of *torch.distributed.checkpoint*
  write, joined by their offsets. Those do not record a tensor's whole shape, so a gap
  is refused, but the loss of the last rank's file can go unnoticed;
- a folder that *meshard convert* wrote. An input without a sharding takes the layout
  that it has there.

Like transformers, *meshard* takes _model.safetensors_ over an index beside it, unless the
index lists it among other files. An index none of whose files exist is passed over. A
note says which was read whenever they differ.

Every safetensors dtype is read and written. F4 and F6, of which a byte holds more
than one element, appear as *u8* with the last dimension counting bytes; *convert*
restores them. If rows end within a byte, the tensor is one row of bytes and cannot be
split. Of a name that a header repeats, the last entry counts. A truncated or corrupt file is refused. So is a path in an index or
manifest, or in *convert* a tensor's name, that is absolute or climbs with "..".

## Sharded checkpoints

The folder holds a standard safetensors file for each device, *device-*_D_*.safetensors*,
and _manifest.yaml_. A device's shard has the tensor's own name. The sections of a
fused weight are joined side by side, as tensor-parallel code expects them. Other
chunks of an index map are separate, as _name_*:chunk-*_K_. Each such array is a _piece_.

```
$ meshard run -e 'mesh m(x=1); output w = ones((8, 4))' --output w=w.safetensors
$ meshard convert w.safetensors halves --mesh tp=2
$ cat halves/manifest.yaml
format: meshard-checkpoint
version: 1
mesh:
  axes: {"tp": 2}
  devices: [0, 1]
files:
  - "device-0.safetensors"
  - "device-1.safetensors"
self_contained: false
metadata: []
layouts:
  - shape: [8, 4]  # layout 0
    pieces:
      - {devices: [0], chunks: ["[0:4, 0:4]"]}
      - {devices: [1], chunks: ["[4:8, 0:4]"]}
tensor_count: 1
tensors:
  - {name: "w", type: "f32[8,4]", layout: 0, xxh3: "..."}
```

*format*, *version*
	Version 2 is written only for a checkpoint with padding, and version 1 otherwise.
	Later releases go on reading both. A higher version is refused.

*mesh*, *files*
	The axes, major first; then the device id and the file at each mesh position.

*self\_contained*
	Whether a piece is in the file of each of its devices, or only the first one's.

*metadata*
	The pairs of safetensors' *\_\_metadata\_\_*, which every device's file has too.

*layouts*
	For each shape and sharding, its pieces: the *devices* that hold one, its *chunks*
	as _start_:_stop_[:_step_] in the whole tensor, and any *suffix* to the tensor's name.
	*padded* lists the shape to which each of a piece's chunks is filled with zeros.

*tensor\_count*, *tensors*
	Each tensor's *name*, global *type*, the position of its *layout* in that list, and
	in *xxh3* the 64-bit XXH3 checksum of each piece's bytes, in hexadecimal. Whoever
	reads any part of a piece verifies all of it. Further copies are not read.

A folder with other files than these also has _.meshard-files_, which lists what
*convert* wrote and so what *--force* may replace.

## Rank files

*convert --from-rules* reads the *.safetensors* files of a folder, or else of its
subfolders. In the order of their names, with numbers in order, they belong to the
devices in the order of their ids. A rank may have several files if every name gives
its rank, as _model-rank-0-part-1.safetensors_ does.

Shards of any sizes are joined along the dimensions that the rule splits, section by
section. Wherever ranks should hold copies, as of a tensor without a rule, the copies
are compared, and a difference is refused. The files do not show how much of them is
padding, nor whether equal units on neighbouring ranks are copies. A rule's *size* settles
both; without it the padding stays and equal units count as copies, with a warning.

# PARAMETER TREES AND RULES

Both are YAML or JSON. Anchors, aliases and merge keys work. A repeated key and a
line indented with a tab are errors. Within brackets or braces, YAML needs quotes
around a type or a spec, and anywhere around a pattern that starts with a star.
Curly quotes around a value and typeset spaces between values count as plain ones;
what a name holds is never changed.

## Trees

Maps and lists nest to any depth, and their keys and positions, joined by dots, name
the tensors. A tensor is a type in any notation, a list of sizes (f32), or a map with
*shape* and optionally *dtype*. For *--stored*, a type may carry its sharding, as
*float32[8@x,4]* does, and a map may have *partition\_spec* and *mesh*, as in MaxText's
_named\_shardings.json_. Meshes that differ are refused, unless *--mesh* takes their place.

```
$ cat tree.yaml
embed: bf16[32000,4096]
layers:
  - &layer {qkv: "bf16[4096,6144]", norm: "bf16[4096]"}
  - *layer
```

## Rules

A file has *rules*, and optionally *axes* and *version* (1); or it is just the list of
rules. The first rule that matches a tensor decides its sharding.

*axes*
	Maps each logical axis name to a mesh axis, a list of them, or null. One that
	the mesh lacks is left out, with a note, so a file can serve several meshes.

	Or Flax's *logical\_axis\_rules*: a list of pairs, as in *[[embed, [fsdp, tp]], [embed, fsdp]]*,
	or Python's tuples; a Python list of tuples goes on the lines after *axes: |*.
	They apply in order, each unless its name is already assigned or
	one of its mesh axes is taken. A name that is left over is not split.

*match*
	A pattern, or a list of them, for the whole name. As in the shell, *\** is any
	text, dots included, *?* any character, and *[0-9]* one of a set.

*regex*
	In place of *match*: a regular expression, or a list of them, that is searched for
	in the name, as by Python's *re.search*. The syntax is PCRE2's. Write it in single quotes.

*sharding*
	Text in any notation, without partial values. Or a list that gives each leading
	dimension a logical or mesh axis, a list of them, or null.

*sections*
	For a fused weight: the number of equal sections, or a list of their sizes or
	proportions. Each is split on its own, and a device gets its part of each.

*unit*
	A number of elements that is never cut, such as one head's. Units are dealt out
	by XLA's rule. Where there are fewer units than shards, neighbours hold copies:
	8 heads over 16 devices are kept in pairs. Without *sections* the last unit may be
	short, which draws a note. A list gives a unit, or null, for each leading dimension:
	*[128, 128]* for a weight quantised in blocks. *unit: 1* then keeps its scales with
	their blocks, in every dimension unless *dim* names one.

*pad*
	If true, each split dimension, or each of its sections, is filled with zeros up to the
	next size at which all shards have equally many units. No unit is then copied.
	Reading the checkpoint takes the zeros off.

*size*
	The tensor's whole size, without padding or copies, for *convert --from-rules*.
	Elsewhere it is checked.

*dim*
	The dimension that *sections*, *unit* and *size* apply to; negative counts from the end.
	It is needed only if the sharding names axes for more than one.

```
$ cat rules.yaml
axes: {heads: tp, vocab: tp}
rules:
  - match: "layers.*.qkv"
    sharding: [null, heads]
    sections: [4096, 1024, 1024]
    unit: 128
  - match: embed
    sharding: [vocab]
  - match: "*norm"
    sharding: P()
$ meshard params tree.yaml --rules rules.yaml --mesh tp=16
tensor         type              sharding                     shard        per device  copies
embed          bf16[32000,4096]  P('tp', None)                [2000,4096]    15.6 MiB       1
layers.0.qkv   bf16[4096,6144]   P(None, 'tp') in 3 sections  [4096,512]        4 MiB    1.33
...
```

_examples/params_ has rules for Llama and GPT-2.

# TOPOLOGIES

A topology is a YAML file that describes a cluster of equal hosts, for
*--topology* on *plan*, *reshard*, *explain*, *layout*, *export*, *search*, *test* and *run*.
Device ids fill the hosts in order.
*--hardware* stands for a file of version 2, which *meshard hardware* _name_ prints.
examples/topologies holds two of version 1.

```
$ cat cluster.yaml
version: 1
hosts: 2
devices_per_host: 4
memory: 24 GiB
flops: 100 TFLOP/s
within_host: {bandwidth: 25 GB/s, latency: 10 us}
between_hosts: {bandwidth: 10 Gbit/s, latency: 100 us}
$ meshard reshard 'bf16[4096,4096]' "P('x')" 'P()' --mesh x=8 --topology cluster.yaml
...
within hosts      192 MiB
between hosts     32 MiB
estimated time    14.5 ms
```

*version*, *name*
	Optional. The version is 1 or 2, by default 1, and the name defaults to the file's.

*hosts*, *devices_per_host*
	Whole numbers. A mesh may use fewer devices, but not more.

*memory*
	Of one device: B, KB to EB (powers of 1000), or KiB to EiB.

*flops*
	What one device sustains: FLOP/s, KFLOP/s to EFLOP/s.

*within_host*, *between_hosts*
	Each has a *bandwidth*, in one direction (B/s or bit/s, with a prefix), and a
	*latency* (s, ms, us, ns). The first is one device's link to the others on its
	host. The second is one host's link, shared by its devices. A cluster of one host,
	or of one device a host, may leave out the link that it lacks.

Version 2 may leave out *hosts*, and then has as many as the mesh takes. Its *flops* are the
peak. In place of the two links it has:

*memory_bandwidth*
	A device's.

*f32_flops*, *fp8_flops*
	The peaks for products of wider operands than bf16, and of narrower ones; by default *flops*.

*matmul_efficiency*, *attention_efficiency*
	The shares of the peak that products sustain, by default 1, and that fused attention does,
	by default the same.

*overlap_efficiency*
	The share of a transfer's time during which the device can compute: from 0 to 1, the default.

*interconnect*
	The fast links. *kind* is *switched*, *direct* or *torus*. *shape* is that of the largest domain
	or slice, in chips: *[8]*, or *[16, 16, 24]*. A dimension of a torus is a ring if its size is a
	multiple of *wraps_at*; with *wraps_together: true*, only if all are. *devices_per_chip*, by
	default 1, share a chip's links. *bandwidth* is a chip's to the switch, or that of one link.

*network*
	One device's link to those beyond its domain or slice.

Both have *bandwidth* and *latency*, and may have *efficiency* and *all_reduce_efficiency*: the
share of the bandwidth that collectives reach, or shares by the size of the group, as in
*{2: 0.6, 8: 0.77}*. These shares, and those of products and attention, lie from 0.001 to 2.

A number without a unit is in bytes, operations or seconds.

With a topology, an element crosses to a host at most once, and not at all if the host
has it; the devices that want it each bring in a share and hand it round. The total
of bytes does not change. Partial values are not folded on their hosts first: each
crosses to the device that folds it, and the result crosses to each host once.

*plan* and *reshard* split bytes into *bytes_within_hosts* and *bytes_between_hosts*, and give
*estimated_seconds*, by the model in docs/topology.md. *plan* gives the same three for
each of its *estimated_steps* (*op*, *value*, *line*), which is then its TSV table too; with version 2
they overlap, and so add up to more than the whole. *plan*
and *layout* list what each host must load of the inputs, in *host_loads* (*host*, *bytes*,
and *pieces* with *name* and *index*). All three warn when a device's memory is exceeded,
and set *fits_in_memory*; *topology* repeats the cluster's name and sizes. With version 2,
*plan* and *reshard* say in *links* where each mesh axis lands.

# GOLDEN FILES

*meshard test* compares what _name_*.shard* prints with _name_*.golden*, line by line.
By default that is the text of *meshard plan*: shardings and transfers, which are
the same on every machine. A program with assertions on elements is also run, to check
them; that output is not recorded. Tests find one device, unless they give
*--device-count*. For _name_*.mlir* it is the text of *meshard plan --brief*.

Lines of this form among the leading comments, with *//* for *#* in a module, choose something else:

*# test:* [*!*] [_command_] [_arguments_]

The words are quoted as in a shell, without expansion. The command runs in the
file's folder. It gets the file as its _program_ if it takes one, and as its standard
input, which suits *repl* and *explain*. Arguments alone, such as *-D N=4*, go to the
default commands, though those that choose what is printed go only to *plan*. Several lines are
recorded one after the other. With *--dump-after*, the program is also planned, to check its
assertions and the budgets, unless the line names its command and another has *!*.

Where a line names a command that refuses its input (status 2), the message and
the status are recorded too. Any other failure fails the test, unless *!* says that
one is required.

```
$ cat misfit.shard
# test: plan
mesh m(x=2)
input a: f32[8] sharded P("z")
$ meshard test misfit.shard --update
...
$ cat misfit.golden
error: misfit.shard:3:...
...
[exit status 2]
[golden format 2]
```

A file that ends in *[golden format 2]* is compared exactly. One without that line is of
format 1, and *--update* leaves it alone while it still holds. Its JSON and YAML
may have gained keys since. It also passes, with a note, if only the plan differs and is
no worse in the figures that the file records: the bytes moved, and the peak. A
partitioned module records neither, so it must have no collective and no shape of array
that the recorded one lacks. Printed floats may differ by a hundred-thousandth of the
largest on their line, since the order of sums follows the plan and the processor.
The output of *explain* may have gained sources, totals and notes, and have long names cut.
Shardings and all else must be the same.

# LIMITS

Input past a limit is refused at once, with status 2. So is any size or byte count
above 2^63 - 1.

## Layouts

|< Devices in a mesh; ids stay below this too
:] 4,194,304
|  Axes of a mesh
:  32
|  Dimensions of an array
:  32
|  Size of one dimension
:  2^60
|  Processes that *--processes* deals devices to
:  65,536
|  Chunks in an index map
:  4,194,304
|  Pieces of one transfer that is listed or run
:  5,000,000

## Programs

|< Nesting of brackets and blocks
:] 200
|  Depth of calls
:  64
|  Nesting of calls, blocks and expressions together
:  1,000
|  Statements, after loops and calls are unrolled
:  1,000,000
|  Arrays that a program makes, after unrolling
:  1,000,000
|  Steps of work in unrolling a program
:  50,000,000
|  Items in a range, a repeated list or a family
:  1,000,000
|  Items in nested lists, or bytes in a string
:  4,194,304
|  Operands of an einsum
:  16
|  Trips of a *scan* or a *fori_loop*
:  2^31 - 1

## Modules

|< Nesting of brackets, or of calls and regions together
:] 200
|  Operations, after calls are inlined
:  10,000,000
|  Operations in the body of a reduction, a scatter or a sort
:  10,000
|  Frames of a location
:  1,200

A constant may be as large as the file allows, and one that repeats a single value may have any
size. Planning takes memory of about twice the text of the constants, and exporting several
times that. A loop is planned once, however many trips it makes.

## Files

|< A text file
:] 1 GiB
|  The header, index or manifest of stored arrays
:  100 MiB
|  Nodes of a YAML file, after aliases are expanded
:  1,000,000
|  Characters in a key of a YAML file
:  1,024
|  Nodes of a checkpoint's manifest
:  8,000,000
|  Devices in a sharded checkpoint
:  65,536
|  Its pieces, and its devices times its layouts
:  4,000,000
|  The header of a .npy file
:  64 KiB
|  Sections of a fused weight
:  4,096
|  Layers in a config.json, and experts in a layer
:  4,096 and 1,024
|  Any other size in it
:  2^24

*explain* refuses no log for its size. It takes a line of more than 8 MiB as several, and
keeps 32 MiB of distinct warnings and rows; it counts later ones, and warns.

# SEE ALSO

*meshard*(1)
