// Values that are never alive together share a slot, and the last is written to the result.
// PASSES: --target cuda -p lower,fuse,schedule,bufferize
func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = nn.matmul(%x, %x) : tensor<8x8xf32>
  %1 = nn.matmul(%0, %x) : tensor<8x8xf32>
  %2 = nn.matmul(%1, %x) : tensor<8x8xf32>
  %3 = nn.matmul(%2, %x) : tensor<8x8xf32>
  return %3 : tensor<8x8xf32>
}
// CHECK:      %0 = plan.segment(%arg0) : tensor<8x8xf32>
// CHECK-NEXT: ^bb0(%arg1: tensor<8x8xf32>, %arg2: tensor<8x8xf32>):
// CHECK-NEXT: %1 = plan.allocate() {slot = 0}
// CHECK-NEXT: plan.launch(%arg1, %arg1, %1) {callee = @matmul, inputs = 2,
// CHECK-NEXT: %2 = plan.allocate() {slot = 1}
// CHECK-NEXT: plan.launch(%1, %arg1, %2) {callee = @matmul,
// CHECK-NEXT: %3 = plan.allocate() {slot = 0}
// CHECK-NEXT: plan.launch(%2, %arg1, %3) {callee = @matmul,
// CHECK-NEXT: plan.launch(%3, %arg1, %arg2) {callee = @matmul,
// CHECK-NEXT: })
// CHECK-NEXT: return %0

// -----
// Work on constants alone goes to the setup, and guards to their segment.
// PASSES: --target cpu -p lower,fuse,schedule,bufferize
func.func @main(%x: tensor<?xf32, #lect.dims<["n"]>>) -> tensor<2xf32> {
  %w = lect.constant() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : tensor<2xf32>
  %0 = nn.exp(%w) : tensor<2xf32>
  %1 = nn.add(%0, %x) : tensor<2xf32>
  return %1 : tensor<2xf32>
}
// CHECK:         %0 = lect.constant()
// CHECK-NEXT:    %1 = plan.setup() : tensor<2xf32>
// CHECK:         plan.launch(%0, %arg1) {callee = @exp,
// CHECK:         plan.segment(%arg0)
// CHECK-COUNT-2: lect.require()
// CHECK-NEXT:    plan.launch(%1, %arg2, %arg3) {callee = @add,

// -----
// A host op ends a segment, whose results are all that is read later.
// PASSES: --target cpu -p lower,fuse,schedule,bufferize
func.func @main(%x: tensor<8x3x3xf32>) -> tensor<8xf32> {
  %0 = nn.exp(%x) : tensor<8x3x3xf32>
  %1 = nn.det(%0) : tensor<8xf32>
  %2 = nn.negative(%1) : tensor<8xf32>
  return %2 : tensor<8xf32>
}
// CHECK: %0 = plan.segment(%arg0) : tensor<8x3x3xf32>
// CHECK: %1 = kernel.host(%0)
// CHECK: plan.segment(%1)

// -----
// A size that depends on data is counted in one segment, and read before the next.
// PASSES: --target cpu -p lower,fuse,schedule,bufferize
func.func @main(%x: tensor<8xf32>) -> tensor<1x?xi64, #lect.dims<[1, "k"]>> {
  %0 = nn.nonzero(%x) : tensor<1x?xi64, #lect.dims<[1, "k"]>>
  return %0 : tensor<1x?xi64, #lect.dims<[1, "k"]>>
}
// CHECK: plan.segment(%arg0)
// CHECK: plan.define_sizes({{.*}} : tensor<?x0xi1, #lect.dims<["k", 0]>>
// CHECK: plan.segment({{.*}} : tensor<1x?xi64, #lect.dims<[1, "k"]>>
