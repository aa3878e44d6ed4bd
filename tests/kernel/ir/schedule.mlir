// On a GPU, a thread takes 16 bytes of flat memory.
// PASSES: --target cuda -p schedule
func.func @main(%x: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %0 = kernel.invoke(%x) {callee = @exp, origins = []} : tensor<32x64xf32>
  return %0 : tensor<32x64xf32>
}
func.func private @exp(%x: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %0 = kernel.stage(%x) : tensor<32x64xf32> ({
  ^bb0(%in: tensor<32x64xf32>):
    %1 = kernel.read(%in) {indices = [#lect.size<"$0">, #lect.size<"$1">]} : f32
    %2 = kernel.exp(%1) : f32
    lect.yield(%2)
  })
  return %0 : tensor<32x64xf32>
}
// CHECK:      kernel.parallel(%arg0) {tasks = 512, work = 0} : tensor<32x64xf32>
// CHECK-NEXT: ^bb0(%arg1: tensor<2048xf32>, %arg2: tensor<2048xf32>):
// CHECK-NEXT: %1 = kernel.read(%arg1) {indices = [#lect.size<"$lane4 + 4*$task0">]} : !kernel.lanes<4, f32>
// CHECK-NEXT: %2 = kernel.exp(%1)
// CHECK-NEXT: kernel.write(%arg2, %2) {indices = [#lect.size<"$lane4 + 4*$task0">]

// -----
// On the CPU, a task is a loop of vectors over 4,096 elements.
// PASSES: --target cpu -p lower,fuse,schedule
func.func @main(%x: tensor<16x1024xf32>) -> tensor<16x1024xf32> {
  %0 = nn.negative(%x) : tensor<16x1024xf32>
  return %0 : tensor<16x1024xf32>
}
// CHECK:      kernel.parallel(%arg0) {tasks = 4,
// CHECK:      kernel.for()
// CHECK-NEXT: kernel.read({{.*}}4096*$task0">]} : !kernel.lanes<
// CHECK-NEXT: kernel.neg
// CHECK-NEXT: kernel.write

// -----
// What passes between the stages of a row stays in scratch memory, and reductions become loops.
// PASSES: --target cpu -p lower,fuse,schedule
func.func @main(%x: tensor<1024x256xf32>) -> tensor<1024x256xf32> {
  %0 = nn.softmax(%x) {axes = [1]} : tensor<1024x256xf32>
  return %0 : tensor<1024x256xf32>
}
// CHECK:      ^bb0(%arg1: tensor<262144xf32>, %arg2: tensor<262144xf32>):
// CHECK-NEXT: kernel.scratch()
// CHECK-NOT:  kernel.reduce
// CHECK-NOT:  kernel.stage

// -----
// Stages without rows each take as many of the kernel's tasks as they have.
// PASSES: --target cuda -p lower,fuse,schedule
func.func @main(%x: tensor<4x8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = nn.reduce_sum(%x) {axes = [0], keepdims = false} : tensor<8xf32>
  %1 = nn.reduce_max(%x) {axes = [0], keepdims = false} : tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}
// CHECK: kernel.parallel(%arg0) {tasks = 8,
// CHECK: kernel.if
// CHECK: kernel.write(%arg2,
// CHECK: kernel.if
// CHECK: kernel.write(%arg3,
