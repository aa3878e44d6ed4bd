"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x2xf32, #lect.dims<["n", 2]>>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x8xf32, #lect.dims<["n", 8]>>):
    %0 = "nn.tile"(%arg0) {repeats = [1, 4]} : (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x32xf32, #lect.dims<["n", 32]>> loc("model.py":1:0)
    %1 = "lect.constant"() {value = dense<[[0.0, 0.0], [1.0, 1.0], [2.0, 2.0], [3.0, 3.0], [4.0, 4.0], [5.0, 5.0], [6.0, 6.0], [7.0, 7.0], [-8.0, -8.0], [-7.0, -7.0], [-6.0, -6.0], [-5.0, -5.0], [-4.0, -4.0], [-3.0, -3.0], [-2.0, -2.0], [-1.0, -1.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [4.0, 4.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0], [5.0, 5.0]]> : tensor<32x2xf32>} : () -> tensor<32x2xf32> loc("model.py":1:0)
    %2 = "nn.matmul"(%0, %1) : (tensor<?x32xf32, #lect.dims<["n", 32]>>, tensor<32x2xf32>) -> tensor<?x2xf32, #lect.dims<["n", 2]>> loc("model.py":1:0)
    "func.return"(%2) : (tensor<?x2xf32, #lect.dims<["n", 2]>>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, lect = 1, nn = 1}, format = 1}} : () -> () loc("model.py":1:0)
