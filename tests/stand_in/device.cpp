// A PrivateUse1 device whose memory is the host's and whose kernels are the CPU's.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/autocast_mode.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>

// Python reads and sets these through ctypes, where a recorder does not see it.
extern "C" {
std::atomic<long> host_waits{0};
bool has_float64 = true;
}

namespace {
using namespace at;
using std::optional;

constexpr auto TYPE = DeviceType::PrivateUse1;
constexpr auto KEY = DispatchKey::PrivateUse1;
const Device DEVICE(TYPE, 0);

// The runtime

struct HostAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, &c10::free_cpu, DEVICE};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;
REGISTER_ALLOCATOR(TYPE, &allocator)

// It reports one device, so the autograd engine starts one worker thread.
struct Guard : c10::impl::DeviceGuardImplInterface {
  DeviceType type() const override { return TYPE; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return DEVICE; }
  Device exchangeDevice(Device) const override { return DEVICE; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  Stream getDefaultStream(Device) const override { return Stream(Stream::DEFAULT, DEVICE); }
  Stream getStream(Device) const noexcept override { return getDefaultStream(DEVICE); }
  Stream exchangeStream(Stream) const noexcept override { return getDefaultStream(DEVICE); }
  Stream getNewStream(Device, int) const override { return getDefaultStream(DEVICE); }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeEvent(void*) const override { host_waits++; }
  void synchronizeStream(const Stream&) const override { host_waits++; }
  void synchronizeDevice(DeviceIndex) const override { host_waits++; }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  void resizePrivateUse1Bytes(const Storage& storage, size_t bytes) const override {
    auto data = allocator.allocate(bytes);
    if (auto kept = std::min(bytes, storage.nbytes())) memcpy(data.get(), storage.data(), kept);
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(bytes);
  }
};
Hooks* const hooks = new Hooks;
const bool registered = (RegisterPrivateUse1HooksInterface(hooks), true);

Generator generator() {
  static auto own = at::detail::createCPUGenerator();
  return own;
}

// Memory

ScalarType supported(optional<ScalarType> asked) {
  auto dtype = c10::dtype_or_default(asked);
  TORCH_CHECK_TYPE(has_float64 || dtype != kDouble, "The stand-in has no float64.");
  return dtype;
}

Tensor new_empty(IntArrayRef sizes, optional<ScalarType> dtype, optional<Layout>, optional<Device>,
                 optional<bool>, optional<MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, DispatchKeySet(KEY), supported(dtype), format);
}

Tensor new_strided(IntArrayRef sizes, IntArrayRef strides, optional<ScalarType> dtype,
                   optional<Layout>, optional<Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, DispatchKeySet(KEY),
                                       supported(dtype));
}

void reshape_storage(const Tensor& tensor, IntArrayRef sizes, IntArrayRef strides) {
  auto* impl = tensor.unsafeGetTensorImpl();
  strides.data() ? impl->set_sizes_and_strides(sizes, strides) : impl->set_sizes_contiguous(sizes);
  auto bytes = at::detail::computeStorageNbytes(sizes, tensor.strides(), tensor.element_size(),
                                            tensor.storage_offset());
  if (bytes > tensor.storage().nbytes()) hooks->resizePrivateUse1Bytes(tensor.storage(), bytes);
}

const Tensor& resize_in_place(const Tensor& tensor, IntArrayRef sizes, optional<MemoryFormat>) {
  if (tensor.sizes() != sizes) reshape_storage(tensor, sizes, {});
  return tensor;
}

Tensor& set_storage(Tensor& tensor, Storage storage, int64_t offset, IntArrayRef sizes,
                    IntArrayRef strides) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  tensor.unsafeGetTensorImpl()->set_storage_offset(offset);
  reshape_storage(tensor, sizes, strides);
  return tensor;
}

// A CPU tensor on the same memory, so that a kernel's undeclared writes (BatchNorm's) arrive too.
Tensor on_host(const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  Storage storage(Storage::use_byte_size_t(), tensor.storage().nbytes(),
                  DataPtr(tensor.storage().mutable_data(), Device(kCPU)), c10::GetCPUAllocator(),
                  /*resizable=*/true);
  auto alias = at::detail::make_tensor<TensorImpl>(std::move(storage), DispatchKeySet(DispatchKey::CPU),
                                               tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                     tensor.storage_offset());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

Tensor on_device(const Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  auto copy = empty_like(tensor, tensor.options().device(DEVICE));
  on_host(copy).copy_(tensor);
  return copy;
}

// As on CUDA, a blocking copy waits in either direction.
Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (from.device() != to.device() && !non_blocking) host_waits++;
  on_host(to).copy_(on_host(from));
  return to;
}

// Kernels

template <class Convert>
IValue map_tensors(const IValue& value, Convert convert) {
  if (value.isTensor()) return convert(value.toTensor());
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t i = 0; i < list.size(); i++) list.set(i, map_tensors(list.get(i), convert));
  return list;
}

// Whether the host needs a value to go on: for `item` or `equal`, or for a result's shape.
bool makes_host_wait(const c10::OperatorHandle& op, bool has_mask) {
  if (op.schema().name() == "aten::index") return has_mask;
  return op.hasTag(Tag::data_dependent_output) || op.hasTag(Tag::dynamic_output_shape);
}

void run_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& parameters = op.schema().arguments();
  const auto first = stack->size() - parameters.size();
  std::vector<std::pair<Tensor, Tensor>> aliases;
  bool has_mask = false;
  for (size_t i = 0; i < parameters.size(); i++) {
    auto& argument = (*stack)[first + i];
    const bool is_index = parameters[i].name() == "indices";
    if (argument.isDevice()) argument = Device(kCPU);
    if (parameters[i].name() == "generator" && argument.isNone()) argument = generator();
    argument = map_tensors(argument, [&](const Tensor& tensor) {
      if (!tensor.defined()) return tensor;
      has_mask |= is_index && tensor.scalar_type() == kBool;
      if (!tensor.is_cpu()) return aliases.emplace_back(tensor, on_host(tensor)).second;
      TORCH_CHECK(is_index || tensor.dim() == 0, "Expected all tensors to be on the same device, ",
                  "but found at least two devices, ", DEVICE, " and cpu, in ", op.schema().name());
      return tensor;
    });
  }
  if (makes_host_wait(op, has_mask)) host_waits++;

  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);

  for (auto& [tensor, alias] : aliases) {  // The kernel may have resized an `out` argument.
    const bool moved = alias.storage().data() != tensor.storage().data();
    if (moved || alias.sizes() != tensor.sizes()) {
      auto values = alias.clone();
      reshape_storage(tensor, alias.sizes(), alias.strides());
      on_host(tensor).copy_(values);
    }
  }
  for (size_t i = first; i < stack->size(); i++) {
    (*stack)[i] = map_tensors((*stack)[i], [&](const Tensor& result) {
      for (auto& [tensor, alias] : aliases)
        if (alias.is_same(result)) return tensor;
      return on_device(result);
    });
  }
}

// Torch leaves convolutions and the recurrent cells to each accelerator.

using Tensor2 = std::tuple<Tensor, Tensor>;
using Tensor3 = std::tuple<Tensor, Tensor, Tensor>;

Tensor convolve(const Tensor& input, const Tensor& weight, const optional<Tensor>& bias,
                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                IntArrayRef output_padding, int64_t groups) {
  return on_device(convolution(on_host(input), on_host(weight), on_host(bias.value_or(Tensor())),
                               stride, padding, dilation, transposed, output_padding, groups));
}

Tensor3 convolve_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                          IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                          bool transposed, IntArrayRef output_padding, int64_t groups,
                          std::array<bool, 3> wanted) {
  auto [for_input, for_weight, for_bias] = convolution_backward(
      on_host(gradient), on_host(input), on_host(weight), gradient.sizes().slice(1, 1), stride,
      padding, dilation, transposed, output_padding, groups, wanted);
  return {on_device(for_input), on_device(for_weight), on_device(for_bias)};
}

Tensor plus(const Tensor& tensor, const optional<Tensor>& other) {
  return other && other->defined() ? tensor + *other : tensor;
}

Tensor2 fused_gru(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state,
                 const optional<Tensor>& input_bias, const optional<Tensor>& hidden_bias) {
  auto input = plus(input_gates, input_bias).chunk(3, 1);
  auto hidden = plus(hidden_gates, hidden_bias).chunk(3, 1);
  auto reset = (input[0] + hidden[0]).sigmoid(), update = (input[1] + hidden[1]).sigmoid();
  auto fresh = (input[2] + reset * hidden[2]).tanh();
  return {fresh + update * (state - fresh), cat({reset, update, fresh, state, hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> fused_gru_backward(const Tensor& gradient,
                                                                     const Tensor& workspace,
                                                                     bool has_bias) {
  auto saved = workspace.chunk(5, 1);
  auto &reset = saved[0], &update = saved[1], &fresh = saved[2];
  auto for_update = sigmoid_backward(gradient * (saved[3] - fresh), update);
  auto for_fresh = tanh_backward(gradient * (1 - update), fresh);
  auto for_reset = sigmoid_backward(for_fresh * saved[4], reset);
  auto input = cat({for_reset, for_update, for_fresh}, 1);
  auto hidden = cat({for_reset, for_update, for_fresh * reset}, 1);
  return {input, hidden, gradient * update, has_bias ? input.sum(0) : Tensor(),
          has_bias ? hidden.sum(0) : Tensor()};
}

Tensor3 fused_lstm(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cell,
                  const optional<Tensor>& input_bias, const optional<Tensor>& hidden_bias) {
  auto gates = (plus(input_gates, input_bias) + plus(hidden_gates, hidden_bias)).chunk(4, 1);
  auto in = gates[0].sigmoid(), forget = gates[1].sigmoid();
  auto fresh = gates[2].tanh(), out = gates[3].sigmoid();
  auto next = forget * cell + in * fresh;
  return {out * next.tanh(), next, cat({in, forget, fresh, out}, 1)};
}

Tensor3 fused_lstm_backward(const optional<Tensor>& hidden_gradient,
                           const optional<Tensor>& cell_gradient, const Tensor& cell,
                           const Tensor& next, const Tensor& workspace, bool has_bias) {
  auto saved = workspace.chunk(4, 1);
  auto &in = saved[0], &forget = saved[1], &fresh = saved[2], &out = saved[3];
  auto for_hidden = plus(zeros_like(next), hidden_gradient);
  auto for_next = plus(tanh_backward(for_hidden * out, next.tanh()), cell_gradient);
  auto gates = cat({sigmoid_backward(for_next * fresh, in), sigmoid_backward(for_next * cell, forget),
                    tanh_backward(for_next * in, fresh), sigmoid_backward(for_hidden * next.tanh(), out)},
                   1);
  return {gates, for_next * forget, has_bias ? gates.sum(0) : Tensor()};
}

// With this, `Module.to` keeps each Parameter, as it does on CUDA.
bool can_swap_data(const Tensor& tensor, const Tensor& other) {
  return tensor.layout() == other.layout() && !tensor.is_meta() && !other.is_meta();
}

// There are no nested tensors here, and with this `TransformerEncoder` makes none.
bool can_nest(const Tensor&, const Tensor&) { return false; }
}  // namespace

TORCH_LIBRARY(standin, m) { m.def("generator", generator); }

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  KERNEL_PRIVATEUSEONE(linear, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(matmul, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(layer_norm, fp32)
  KERNEL_PRIVATEUSEONE(mse_loss, fp32)
}

// `copy_from` resolves a lazy conjugation or negation. Torch would do so by calling it again.
TORCH_LIBRARY_IMPL(aten, Conjugate, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }
TORCH_LIBRARY_IMPL(aten, Negative, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_has_compatible_shallow_copy_type", can_swap_data);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", new_empty);
  m.impl("empty_strided", new_strided);
  m.impl("resize_", resize_in_place);
  m.impl("_copy_from", copy_from);
  m.impl("_has_compatible_shallow_copy_type", can_swap_data);
  m.impl("_nested_tensor_from_mask_left_aligned", can_nest);
  m.impl("set_.source_Storage_storage_offset", set_storage);
  m.impl("set_.source_Storage", native::set_);
  m.impl("set_.source_Tensor", native::set_tensor_);
  m.impl("is_set_to", native::is_set_to);
  m.impl("as_strided", native::as_strided_tensorimpl);
  m.impl("view", native::view);
  m.impl("_reshape_alias", native::_reshape_alias);
  m.impl("unfold", native::unfold);
  m.impl("view_as_real", native::view_as_real);
  m.impl("view_as_complex", native::view_as_complex);
  m.impl("convolution_overrideable", convolve);
  m.impl("convolution_backward_overrideable", convolve_backward);
  m.impl("_thnn_fused_gru_cell", fused_gru);
  m.impl("_thnn_fused_gru_cell_backward", fused_gru_backward);
  m.impl("_thnn_fused_lstm_cell", fused_lstm);
  m.impl("_thnn_fused_lstm_cell_backward_impl", fused_lstm_backward);

  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findOp(name);
    if (name.getNamespace() == "aten" && op->hasKernelForDispatchKey(DispatchKey::CPU) &&
        !op->hasKernelForDispatchKey(KEY)) {
      m.impl(toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_cpu_kernel>());
    }
  }
}
