"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x2xf32, #lect.dims<["batch", 2]>>) -> (tensor<?x2xf32, #lect.dims<["?1", 2]>>, tensor<300xf32>), res_attrs = [{lect.name = "same"}, {lect.name = "table"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x2xf32, #lect.dims<["batch", 2]>>):
    %0 = "lect.constant"() {value = dense_resource<lect_0> : tensor<300xf32>} : () -> tensor<300xf32> loc("first"("model.py":3:0))
    %1 = "lect.constant"() {lect.names = ["small"], value = dense<[-1, 2]> : tensor<2xi8>} : () -> tensor<2xi8> loc("model.py":3:0)
    "lect.require"() {message = "x must not be empty", size = #lect.size<"batch - 1">} : () -> () loc("model.py":3:0)
    %2 = "lect.combine"(%0, %arg0) : (tensor<300xf32>, tensor<?x2xf32, #lect.dims<["batch", 2]>>) -> tuple<tensor<300xf32>, tensor<?x2xf32, #lect.dims<["batch", 2]>>> loc("model.py":3:0)
    %3 = "lect.slice"(%2) {index = 1} : (tuple<tensor<300xf32>, tensor<?x2xf32, #lect.dims<["batch", 2]>>>) -> tensor<?x2xf32, #lect.dims<["?1", 2]>> loc("model.py":3:0)
    "func.return"(%3, %0) : (tensor<?x2xf32, #lect.dims<["?1", 2]>>, tensor<300xf32>) -> () loc("model.py":3:0)
  }) : () -> () loc("model.py":3:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, lect = 1}, format = 1, sha256 = "ade33ddf3e1599c19c0beef6b70ec0193b196fee42cc6ba263dfcdf475ea6377", weights = "model.ade33ddf3e1599c1.safetensors"}} : () -> () loc("model.py":3:0)
