"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x2xf32, #lect.dims<["n", 2]>>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x8xf32, #lect.dims<["n", 8]>>):
    %0 = "lect.constant"() {value = #lect.bytes<"0x003CC8C9CACBCCCDCECFD0D1D2D3D4D5D6D7003CC8C9CACBCCCDCECFD0D1D2D3D4D5D6D7", tensor<2x1x!gguf.q4_0>>} : () -> tensor<2x1x!gguf.q4_0> loc("model.py":1:0)
    %1 = "nn.decode_blocks"(%0) : (tensor<2x1x!gguf.q4_0>) -> tensor<2x32xf32> loc("model.py":1:0)
    %2 = "nn.tile"(%arg0) {repeats = [1, 4]} : (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x32xf32, #lect.dims<["n", 32]>> loc("model.py":1:0)
    %3 = "nn.transpose"(%1) {axes = [1, 0]} : (tensor<2x32xf32>) -> tensor<32x2xf32> loc("model.py":1:0)
    %4 = "nn.matmul"(%2, %3) : (tensor<?x32xf32, #lect.dims<["n", 32]>>, tensor<32x2xf32>) -> tensor<?x2xf32, #lect.dims<["n", 2]>> loc("model.py":1:0)
    "func.return"(%4) : (tensor<?x2xf32, #lect.dims<["n", 2]>>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, gguf = 1, lect = 1, nn = 1}, format = 1}} : () -> () loc("model.py":1:0)
