// An op becomes its formula, and equal ops share one function.
// PASSES: --target cpu -p lower
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = nn.exp(%x) : tensor<8xf32>
  %1 = nn.exp(%0) : tensor<8xf32>
  return %1 : tensor<8xf32>
}
// CHECK:      %0 = kernel.invoke(%arg0) {callee = @exp, origins = [#kernel.origin<"nn.exp", 2>]}
// CHECK-NEXT: %1 = kernel.invoke(%0) {callee = @exp, origins = [#kernel.origin<"nn.exp", 3>]}
// CHECK-NEXT: return %1
// CHECK:      func.func private @exp(%arg0: tensor<8xf32>) -> tensor<8xf32>
// CHECK-NEXT: kernel.compute(%arg0) {element = f32, shape = [8]}
// CHECK:      kernel.load(%arg1) {checked = true, indices = [#lect.size<"$0">]}
// CHECK-NEXT: kernel.exp
// CHECK-NOT:  func.func

// -----
// The CPU has a loop kernel for matmul.
// PASSES: --target cpu -p lower
func.func @main(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = nn.matmul(%a, %b) : tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}
// CHECK-NOT: nn.matmul(
// CHECK:     kernel.launch(

// -----
// CUDA calls a routine for it.
// PASSES: --target cuda -p lower
func.func @main(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = nn.matmul(%a, %b) : tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}
// CHECK-NOT: kernel.launch
// CHECK:     kernel.call({{.*}}routine = "gemm"

// -----
// What an op requires of free sizes becomes a guard that names it.
// PASSES: --target cpu -p lower
func.func @main(%a: tensor<4xf32>, %b: tensor<?xf32, #lect.dims<["n"]>>) -> tensor<4xf32> {
  %0 = nn.add(%a, %b) : tensor<4xf32>
  return %0 : tensor<4xf32>
}
// CHECK-DAG: lect.require() {message = "nn.add: {{.*}}", size = #lect.size<"n - 4">}
// CHECK-DAG: lect.require() {message = "nn.add: {{.*}}", size = #lect.size<"-n + 4">}
// CHECK:     kernel.invoke

// -----
// A branch becomes the plan's own, and its regions become functions.
// PASSES: --target cpu -p lower
func.func @main(%c: tensor<i1>, %x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = nn.if(%c) : tensor<8xf32> ({
    %1 = nn.exp(%x) : tensor<8xf32>
    lect.yield(%1)
  }, {
    lect.yield(%x)
  })
  return %0 : tensor<8xf32>
}
// CHECK:      plan.if(%arg0, %arg1) {bodies = [@if_body, @if_body_1], origin = #kernel.origin<"nn.if", 2>}
// CHECK:      func.func private @if_body(%arg0: tensor<8xf32>)
// CHECK-NEXT: kernel.invoke(%arg0) {callee = @exp, origins = [#kernel.origin<"nn.exp", 3>]}
// CHECK:      func.func private @if_body_1(%arg0: tensor<8xf32>)
// CHECK-NEXT: return %arg0

// -----
// An op with only a NumPy kernel stays whole.
// PASSES: --target cpu -p lower
func.func @main(%x: tensor<3x3xf32>) -> tensor<f32> {
  %0 = nn.det(%x) : tensor<f32>
  return %0 : tensor<f32>
}
// CHECK:      kernel.host(%arg0) {kernel = "{{.*}}det"
// CHECK-NEXT: nn.det(%arg0)
