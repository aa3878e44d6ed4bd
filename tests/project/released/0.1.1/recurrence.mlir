"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<3x8xf32>) -> tensor<3x8xf32>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<3x8xf32>):
    %0 = "kernel.scan"(%arg0) ({
    ^bb0(%arg1: tensor<3x8xf32>):
      %1 = "kernel.carried"() ({
        %2 = "kernel.literal"() {value = dense<0.0> : tensor<f32>} : () -> f32 loc("model.py":1:0)
        "lect.yield"(%2) : (f32) -> () loc("model.py":1:0)
      }) {result = 0} : () -> f32 loc("model.py":1:0)
      %3 = "kernel.literal"() {value = dense<2.0> : tensor<f32>} : () -> f32 loc("model.py":1:0)
      %4 = "kernel.div"(%1, %3) : (f32, f32) -> f32 loc("model.py":1:0)
      %5 = "kernel.load"(%arg1) {checked = true, indices = [#lect.size<"$0">, #lect.size<"$1">]} : (tensor<3x8xf32>) -> f32 loc("model.py":1:0)
      %6 = "kernel.add"(%4, %5) : (f32, f32) -> f32 loc("model.py":1:0)
      "lect.yield"(%6) : (f32) -> () loc("model.py":1:0)
    }) {axis = 0, elements = [f32], reverse = false, shape = [3, 8]} : (tensor<3x8xf32>) -> tensor<3x8xf32> loc("model.py":1:0)
    %7 = "lect.constant"() {value = dense<3> : tensor<i64>} : () -> tensor<i64> loc("model.py":1:0)
    %8 = "lect.constant"() {value = dense<0.0> : tensor<8xf32>} : () -> tensor<8xf32> loc("model.py":1:0)
    %9 = "lect.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1> loc("model.py":1:0)
    %10, %11 = "nn.loop"(%7, %9, %8) ({
    ^bb0(%arg2: tensor<i64>, %arg3: tensor<8xf32>):
      %12 = "nn.gather"(%0, %arg2) {axis = 0} : (tensor<3x8xf32>, tensor<i64>) -> tensor<8xf32> loc("model.py":1:0)
      %13 = "nn.add"(%arg3, %12) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32> loc("model.py":1:0)
      %14 = "nn.add"(%arg3, %12) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32> loc("model.py":1:0)
      %15 = "lect.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1> loc("model.py":1:0)
      "lect.yield"(%15, %13, %14) : (tensor<i1>, tensor<8xf32>, tensor<8xf32>) -> () loc("model.py":1:0)
    }) : (tensor<i64>, tensor<i1>, tensor<8xf32>) -> (tensor<8xf32>, tensor<?x8xf32, #lect.dims<["?2", 8]>>) loc("model.py":1:0)
    "lect.require"() {message = "cannot arrange 8*?2 elements as [3, 8]", size = #lect.size<"-8*?2 + 24">} : () -> () loc("model.py":1:0)
    "lect.require"() {message = "cannot arrange 8*?2 elements as [3, 8]", size = #lect.size<"8*?2 - 24">} : () -> () loc("model.py":1:0)
    %16 = "nn.reshape"(%11) {shape = [3, 8]} : (tensor<?x8xf32, #lect.dims<["?2", 8]>>) -> tensor<3x8xf32> loc("model.py":1:0)
    "func.return"(%16) : (tensor<3x8xf32>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, kernel = 1, lect = 1, nn = 1}, format = 1}} : () -> () loc("model.py":1:0)
