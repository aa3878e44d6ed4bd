"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x4xf32, #lect.dims<["n", 4]>>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?x8xf32, #lect.dims<["n", 8]>>):
    %0 = "kernel.compute"(%arg0) ({
    ^bb0(%arg1: tensor<?x8xf32, #lect.dims<["n", 8]>>):
      %1 = "kernel.reduce"() ({
        %2 = "kernel.load"(%arg1) {checked = true, indices = [#lect.size<"$0">, #lect.size<"2*$1 + $2">]} : (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> f32 loc("model.py":1:0)
        %3 = "kernel.tanh"(%2) : (f32) -> f32 loc("model.py":1:0)
        "lect.yield"(%3) : (f32) -> () loc("model.py":1:0)
      }) {extent = 2, function = "add", symbol = "$2"} : () -> f32 loc("model.py":1:0)
      "lect.yield"(%1) : (f32) -> () loc("model.py":1:0)
    }) {element = f32, shape = [#lect.size<"n">, 4]} : (tensor<?x8xf32, #lect.dims<["n", 8]>>) -> tensor<?x4xf32, #lect.dims<["n", 4]>> loc("model.py":1:0)
    "func.return"(%0) : (tensor<?x4xf32, #lect.dims<["n", 4]>>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, kernel = 1, lect = 1}, format = 1}} : () -> () loc("model.py":1:0)
