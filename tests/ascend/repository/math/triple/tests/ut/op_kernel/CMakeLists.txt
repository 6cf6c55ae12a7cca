# AddOpTestCase(triple "ascend910b" "-DDTYPE_X=commented_out")
set(options "-DDTYPE_X=bfloat16_t")
AddOpTestCase(triple "ascend950pr_9599" "-DDTYPE_X=for_another_chip")
AddOpTestCase(
  triple
  "ascend910B1"
  "${options}"
)
