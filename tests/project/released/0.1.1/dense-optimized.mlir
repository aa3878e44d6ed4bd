"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x40xf32, #lect.dims<["n", 40]>>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x8xf32, #lect.dims<["n", 8]>>):
    %0 = "lect.constant"() {value = dense_resource<lect_0> : tensor<8x40xf32>} : () -> tensor<8x40xf32> loc("model.py":1:0)
    %1 = "nn.matmul"(%arg0, %0) : (tensor<?x8xf32, #lect.dims<["n", 8]>>, tensor<8x40xf32>) -> tensor<?x40xf32, #lect.dims<["n", 40]>> loc("model.py":1:0)
    %2 = "lect.constant"() {value = dense<[1.0, 0.5403023, -0.4161468, -0.9899925, -0.6536436, 0.28366217, 0.96017027, 0.75390226, -0.14550003, -0.91113025, -0.8390715, 0.004425698, 0.84385395, 0.9074468, 0.13673723, -0.7596879, -0.9576595, -0.27516335, 0.6603167, 0.9887046, 0.40808207, -0.54772925, -0.99996084, -0.53283304, 0.42417902, 0.99120283, 0.64691937, -0.29213881, -0.9626059, -0.74805754, 0.15425146, 0.91474235, 0.83422333, -0.013276747, -0.8485703, -0.9036922, -0.12796369, 0.76541406, 0.95507365, 0.26664293]> : tensor<40xf32>} : () -> tensor<40xf32> loc("model.py":1:0)
    %3 = "nn.add"(%1, %2) : (tensor<?x40xf32, #lect.dims<["n", 40]>>, tensor<40xf32>) -> tensor<?x40xf32, #lect.dims<["n", 40]>> loc("model.py":1:0)
    %4 = "nn.softmax"(%3) {axes = [1]} : (tensor<?x40xf32, #lect.dims<["n", 40]>>) -> tensor<?x40xf32, #lect.dims<["n", 40]>> loc("model.py":1:0)
    "func.return"(%4) : (tensor<?x40xf32, #lect.dims<["n", 40]>>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, lect = 1, nn = 1}, format = 1, sha256 = "930aa5fbd95a19fa642524f032830c2c8453487f22effca8482199e9d62a4206", weights = "dense-optimized.930aa5fbd95a19fa.safetensors"}} : () -> () loc("model.py":1:0)
