"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x2xf32, #lect.dims<["n", 2]>>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x8xf32, #lect.dims<["n", 8]>>):
    %0 = "lect.constant"() {value = #lect.bytes<"0x003CC8C9CACBCCCDCECFD0D1D2D3D4D5D6D7003CC8C9CACBCCCDCECFD0D1D2D3D4D5D6D7", tensor<2x1x!gguf.q4_0>>} : () -> tensor<2x1x!gguf.q4_0> loc("model.py":1:0)
    %1 = "nn.decode_blocks"(%0) : (tensor<2x1x!gguf.q4_0>) -> tensor<2x32xf32> loc("model.py":1:0)
    %2 = "nn.reshape"(%arg0) {shape = [1, #lect.size<"n">, 1, 8]} : (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<1x?x1x8xf32, #lect.dims<[1, "n", 1, 8]>> loc("model.py":1:0)
    %3 = "nn.broadcast_to"(%2) {shape = [1, #lect.size<"n">, 4, 8]} : (tensor<1x?x1x8xf32, #lect.dims<[1, "n", 1, 8]>>) -> tensor<1x?x4x8xf32, #lect.dims<[1, "n", 4, 8]>> loc("model.py":1:0)
    %4 = "nn.reshape"(%3) {shape = [#lect.size<"n">, 32]} : (tensor<1x?x4x8xf32, #lect.dims<[1, "n", 4, 8]>>) -> tensor<?x32xf32, #lect.dims<["n", 32]>> loc("model.py":1:0)
    %5 = "nn.transpose"(%1) {axes = [1, 0]} : (tensor<2x32xf32>) -> tensor<32x2xf32> loc("model.py":1:0)
    %6 = "nn.matmul"(%4, %5) : (tensor<?x32xf32, #lect.dims<["n", 32]>>, tensor<32x2xf32>) -> tensor<?x2xf32, #lect.dims<["n", 2]>> loc("model.py":1:0)
    "func.return"(%6) : (tensor<?x2xf32, #lect.dims<["n", 2]>>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, gguf = 1, lect = 1, nn = 1}, format = 1}} : () -> () loc("model.py":1:0)
