"builtin.module"() ({
  "func.func"() <{arg_attrs = [{lect.name = "x"}], function_type = (tensor<3x8xf32>) -> tensor<1x16x3x8xf32>, res_attrs = [{lect.name = "output0"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<3x8xf32>):
    %0 = "nn.reshape"(%arg0) {shape = [1, 1, 3, 8]} : (tensor<3x8xf32>) -> tensor<1x1x3x8xf32> loc("model.py":1:0)
    %1 = "lect.constant"() {value = dense<[[[[1.0]], [[-0.66693807]], [[-0.11038724]], [[0.81418097]], [[-0.9756293]], [[0.48718765]], [[0.32578132]], [[-0.9217396]]]]> : tensor<1x8x1x1xf32>} : () -> tensor<1x8x1x1xf32> loc("model.py":1:0)
    %2 = "nn.multiply"(%0, %1) : (tensor<1x1x3x8xf32>, tensor<1x8x1x1xf32>) -> tensor<1x8x3x8xf32> loc("model.py":1:0)
    %3 = "lect.constant"() {value = dense<"0x0000803F74BC2ABFB512E2BD2A6E503FD8C279BFA970F93ECFCCA63E20F76BBF40510A3F44C27CBFE4D4463F7E5347BDDF3636BF5D827F3F749A1EBFE3CE2FBE3211D5BEE0CACCBE141E733F73E45DBF1470533E6962173F9AC97EBF77783C3F26707DBFE81B0E3F71877F3EEE5163BFA2556F3F57D8B7BE4471E9BE3C9D773F305527BFBBF57F3F05162EBF7401BEBD3BC44D3F62B77ABF74A8003F79349E3E2B3C913E817B063F1C007CBFA9A7493FA9DB87BDB00033BFEABF7F3FBD2222BFB8CD753F6E46DDBE1F74C4BEF2A8713F1D1E60BF0C24653ECDB4133F9B4E7EBFBDFF403FB3097EBF28DB113F8BEF6D3E463361BFC5E7703F7446C0BEE156E1BEF6FD14BE80E023BFEDD67F3F9F6131BFF3E099BDC9094B3FCF977BBF408E043FD53F69BF44E7993EF69A023FBB297BBF3F6A4C3FAC02ACBD25BC2FBFF3E87F3F64CD56BF0308773FE869E5BE9C0DBCBE6D20703FCB4562BFA3C5763E57FB0F3F7205913BD2FD3D3FDE8E7EBFB68E153F8E445C3E8C025FBF9466723F25A5C8BED006583F0EE726BEAA5E20BF99A37F3FFE9E34BF36686BBD0E3F483F0D647CBF6F4E683F95146BBF0486A23EE55FFD3E353F7ABF6F1C4F3FE41BD0BD81692CBFD8040C3EA64D54BF7D2E783FFB7AEDBE0298B3BEA4846E3F535B64BFB729843EE87A42BF2B43B53CA7EC3A3F9DFF7EBF4336193FE5874A3EEEBF5CBFF1D1733F"> : tensor<16x8x1x1xf32>} : () -> tensor<16x8x1x1xf32> loc("model.py":1:0)
    %4 = "nn.transpose"(%2) {axes = [0, 2, 3, 1]} : (tensor<1x8x3x8xf32>) -> tensor<1x3x8x8xf32> loc("model.py":1:0)
    %5 = "nn.conv_channels_last"(%4, %3) {groups = 1, input_layout = "NHWC", shuffle_groups = 1} : (tensor<1x3x8x8xf32>, tensor<16x8x1x1xf32>) -> tensor<1x3x8x16xf32> loc("model.py":1:0)
    %6 = "nn.relu"(%5) : (tensor<1x3x8x16xf32>) -> tensor<1x3x8x16xf32> loc("model.py":1:0)
    %7 = "nn.transpose"(%6) {axes = [0, 3, 1, 2]} : (tensor<1x3x8x16xf32>) -> tensor<1x16x3x8xf32> loc("model.py":1:0)
    "func.return"(%7) : (tensor<1x16x3x8xf32>) -> () loc("model.py":1:0)
  }) : () -> () loc("model.py":1:0)
}) {lect.file = {dialects = {builtin = 1, func = 1, lect = 1, nn = 1}, format = 1}} : () -> () loc("model.py":1:0)
