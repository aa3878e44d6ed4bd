// RUN: lect opt %s --split-input-file --verify-diagnostics -p convert | filecheck %s

// CHECK-LABEL: func.func @sum(%arg0: tensor<4xi64>, %arg1: tensor<4xi64>) -> tensor<4xi64>
// CHECK:         [[SUM:%.*]] = nn.add(%arg0, %arg1)
// CHECK:         [[Q:%.*]] = lect.constant() {value = dense<17>
// CHECK:         nn.remainder([[SUM]], [[Q]])
// CHECK-NOT:     poly.
!p = !poly.polynomial<x^4 + 1 mod 17>
func.func @sum(%a: !p, %b: !p) -> !p {
  %0 = poly.add %a, %b : !p
  return %0 : !p
}

// -----

!p = !poly.polynomial<x^4 + 1 mod 7>
func.func @no_transform(%a: !p) -> !p {
  // expected-error @below {{a product needs a modulus that is 1 modulo 8}}
  %0 = poly.mul %a, %a : !p
  return %0 : !p
}

// -----

// expected-error @below {{the modulus must be a prime}}
func.func private @composite(!poly.polynomial<x^4 + 1 mod 15>)
