// Views and elementwise ops are inlined in what reads them, and a scalar constant is a literal.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %two = lect.constant() {value = dense<2.0> : tensor<f32>} : tensor<f32>
  %0 = nn.exp(%x) : tensor<4x8xf32>
  %1 = nn.transpose(%0) {axes = [1, 0]} : tensor<8x4xf32>
  %2 = nn.multiply(%1, %two) : tensor<8x4xf32>
  return %2 : tensor<8x4xf32>
}
// CHECK:      @main
// CHECK-NEXT: %0 = kernel.invoke(%arg0) {callee = @exp_transpose_multiply,
// CHECK-NEXT: return %0
// CHECK:      kernel.stage(%arg0) : tensor<8x4xf32>
// CHECK:      kernel.read(%arg1) {indices = [#lect.size<"$1">, #lect.size<"$0">]}
// CHECK-NEXT: kernel.exp
// CHECK-NEXT: kernel.literal() {value = dense<2.0> : tensor<f32>}
// CHECK-NEXT: kernel.mul
// CHECK-NOT:  kernel.stage

// -----
// What would be computed again for each row is stored, and dead work is dropped.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>, %row: tensor<8xf32>) -> tensor<4x8xf32> {
  %0 = nn.exp(%row) : tensor<8xf32>
  %1 = nn.multiply(%x, %0) : tensor<4x8xf32>
  %dead = nn.sin(%x) : tensor<4x8xf32>
  return %1 : tensor<4x8xf32>
}
// CHECK:      %0 = kernel.invoke(%arg1) {callee = @exp,
// CHECK-NEXT: %1 = kernel.invoke(%arg0, %0) {callee = @multiply,
// CHECK-NEXT: return %1
// CHECK-NOT:  kernel.sin

// -----
// The stages of a softmax share their rows, and only the last is stored.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = nn.softmax(%x) {axes = [1]} : tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}
// CHECK:         func.func private @softmax(%arg0: tensor<4x8xf32>) -> tensor<4x8xf32>
// CHECK-COUNT-4: kernel.stage({{.*}}) {rows = [0]}
// CHECK-NOT:     func.func

// -----
// Sibling reductions along rows share those rows.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = nn.reduce_sum(%x) {axes = [1], keepdims = false} : tensor<4xf32>
  %1 = nn.reduce_max(%x) {axes = [1], keepdims = false} : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
// CHECK:         %0, %1 = kernel.invoke(%arg0) {callee = @reduce_sum_reduce_max,
// CHECK-NEXT:    return %0, %1
// CHECK-COUNT-2: kernel.stage(%arg0) {rows = [0]}

// -----
// Siblings down columns share a kernel, but no rows.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = nn.reduce_sum(%x) {axes = [0], keepdims = false} : tensor<8xf32>
  %1 = nn.reduce_max(%x) {axes = [0], keepdims = false} : tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}
// CHECK:         %0, %1 = kernel.invoke(%arg0)
// CHECK-NEXT:    return %0, %1
// CHECK-COUNT-2: kernel.stage(%arg0) : tensor<8xf32>

// -----
// An elementwise op is the epilogue of the loop kernel before it.
// PASSES: --target cpu -p lower,fuse
func.func @main(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = nn.matmul(%a, %b) : tensor<64x64xf32>
  %1 = nn.tanh(%0) : tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}
// CHECK:      %[[RESULT:[0-9]+]] = kernel.invoke({{.*}}) {callee = @matmul_tanh,
// CHECK-NEXT: return %[[RESULT]]
// CHECK:      func.func private @matmul_tanh
// CHECK-NEXT: kernel.parallel
// CHECK:      kernel.tanh
// CHECK-NEXT: kernel.write

// -----
// An index that is not proved gets a bounds check, whose fault blames the op.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>, %i: tensor<2xi64>) -> tensor<2x8xf32> {
  %0 = nn.gather(%x, %i) {axis = 0} : tensor<2x8xf32>
  %1 = nn.exp(%0) : tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}
// CHECK: callee = @gather_exp, faults = [#kernel.fault<#kernel.origin<"nn.gather", 2>, #kernel.bounds_check<"'x'", 0, 4,
// CHECK: kernel.fault({{.*}}) {code = 1}

// -----
// A reduction that is only reshaped writes straight into place.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> tensor<2x2xf32> {
  %0 = nn.reduce_sum(%x) {axes = [1], keepdims = false} : tensor<4xf32>
  %1 = nn.reshape(%0) {shape = [2, 2]} : tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}
// CHECK:     kernel.stage(%arg0) {shape = [4]} : tensor<2x2xf32>
// CHECK-NOT: kernel.stage

// -----
// A scan takes in its producer, and its consumer runs at each of its steps.
// PASSES: --target cpu -p lower,fuse
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = nn.exp(%x) : tensor<4x8xf32>
  %1 = nn.cumsum(%0) {axis = 0, reverse = true} : tensor<4x8xf32>
  %2 = nn.sin(%1) : tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}
// CHECK:      %0 = kernel.invoke(%arg0) {callee = @exp_cumsum_sin,
// CHECK-NEXT: return %0
// CHECK:      kernel.stage(%arg0) {rows = [0, 1], steps = "reverse"}
// CHECK:      kernel.carried
// CHECK:      kernel.exp
// CHECK:      kernel.stage({{.*}}) {rows = [0, 1], steps = "reverse"}
// CHECK:      kernel.sin
