#include <metafx/ir/value.hpp>
#include <metafx/op/visit.hpp>
#include <metafx/ops/default_ops.hpp>
#include <string>
#include <vector>

#include "checks.hpp"
#include "custom_ops.hpp"

namespace metafx {
namespace {

using testing::Gram;

TEST_CASE("an op keeps its attributes through AnyOp") {
  const AnyOp op = ops::Conv2d{.stride = {2, 3}, .groups = 4};
  REQUIRE(op.is<ops::Conv2d>());
  CHECK_FALSE(op.as<ops::Conv1d>());
  CHECK(op.get<ops::Conv2d>().stride == Dims{2, 3});
  CHECK(op.get<ops::Conv2d>().groups == 4);
  CHECK(op.name() == "conv2d");
  CHECK_THROWS_WITH(op.get<ops::Relu>(), says("another type"));

  CHECK(AnyOp(ops::Gelu{.approximate = "tanh"}).get<ops::Gelu>().approximate == "tanh");
  CHECK(AnyOp(ops::InPlace<ops::Add>{{.alpha = 0.5}}).get<ops::InPlace<ops::Add>>().functional.alpha == Scalar(0.5));
}

TEST_CASE("equality and hashing come from the attribute list") {
  const AnyOp op = ops::Softmax{.dim = 1};
  CHECK(op == AnyOp(ops::Softmax{.dim = 1}));
  CHECK(op.hash() == AnyOp(ops::Softmax{.dim = 1}).hash());
  CHECK(op != AnyOp(ops::Softmax{.dim = 2}));
  CHECK(op.hash() != AnyOp(ops::Softmax{.dim = 2}).hash());
  CHECK(op != AnyOp(ops::LogSoftmax{.dim = 1}));
}

TEST_CASE("ops tell their effects") {
  CHECK(AnyOp(ops::Relu{}).effects() == Effects{});
  CHECK(AnyOp(ops::InPlace<ops::Relu>{}).effects() == Effects{.writes = 1, .may_alias = true});
  CHECK(AnyOp(ops::Dropout{.p = 0.1}).effects().random);
  CHECK_FALSE(AnyOp(ops::Dropout{.train = false}).effects().random);
  CHECK(AnyOp(ops::BatchNorm{.training = true}).effects().writes == 0b11000);
  CHECK(AnyOp(Opaque{"anything"}).effects().random);
}

TEST_CASE("results need a gradient if an operand does") {
  MetaTensor weight = meta({4, 3});
  weight.requires_grad = true;
  CHECK(infer(ops::Linear{}, {meta({2, 3}), weight})[0].requires_grad);
  CHECK_FALSE(infer(ops::Detach{}, {weight})[0].requires_grad);
  CHECK_FALSE(infer(ops::ZerosLike{}, {weight})[0].requires_grad);
  CHECK_FALSE(infer(ops::Gt{}, {weight, wrapped_number(0)})[0].requires_grad);
  CHECK_THROWS_WITH(infer(ops::Linear{}, {weight, MetaTensor{}}), says("operand 'weight' is missing"));
}

TEST_CASE("visit picks the best handler: the op, its family, or the catch-all") {
  const auto classify = [](const AnyOp& op) {
    return visit(
        op, [](const ops::Relu&) { return 1; }, [](const ops::Unary&) { return 2; },
        [](const ops::Conv2d& conv) { return static_cast<int>(conv.groups); }, [](const Opaque&) { return -1; },
        otherwise(0));
  };
  CHECK(classify(ops::Relu{}) == 1);
  CHECK(classify(ops::Tanh{}) == 2);
  CHECK(classify(ops::Conv2d{.groups = 32}) == 32);
  CHECK(classify(Opaque{"einsum"}) == -1);
  CHECK(classify(ops::InPlace<ops::Relu>{}) == 0);
  CHECK_THROWS_WITH(classify(Gram{}), says("metafx_test::gram is not in the op set"));
}

TEST_CASE("a user's op joins a set, also in constant evaluation") {
  using Mine = OpSet<ops::Relu>::With<Gram>;
  STATIC_CHECK(Mine::contains<Gram>);
  STATIC_CHECK_FALSE(DefaultOps::contains<Gram>);
  constexpr Int repeats =
      visit<Mine>(Gram{.repeats = 3}, [](const Gram& gram) { return gram.repeats; }, otherwise(Int{0}));
  STATIC_CHECK(repeats == 3);
  STATIC_CHECK(infer(Gram{}, {meta({5, 7})})[0].sizes == Dims{5, 5});
}

TEST_CASE("a table binds a call by name") {
  const OpTable& table = OpTable::of<>();
  const Value a{NodeId{1}};
  const Value b{NodeId{2}};

  SECTION("operands are put in order, and attributes take their defaults") {
    std::vector<Operand> operands{b, a};
    const Opaque call{
        "conv2d", "default", {{"weight", OperandRange{0}}, {"input", OperandRange{1}}, {"stride", Scalar(2)}}};
    CHECK(table.bind(call, operands) == AnyOp(ops::Conv2d{.stride = {2}}));
    CHECK(operands == std::vector<Operand>{a, b, {}});
  }
  SECTION("a number becomes an operand") {
    std::vector<Operand> operands{a};
    const AnyOp op = table.bind({"mul", "Scalar", {{"self", OperandRange{0}}, {"other", Scalar(2.5)}}}, operands);
    CHECK(op.is<ops::Mul>());
    CHECK(op.overloads() == "Scalar");
    CHECK(operands == std::vector<Operand>{a, 2.5});
  }
  SECTION("an unknown op, overload or argument stays opaque, and loses nothing") {
    const std::vector<Argument> arguments{
        {"self", OperandRange{0}}, {"novel", std::string("x")}, {"scales", std::vector<Scalar>{0.5, 2.0}}};
    for (const Opaque& call :
         {Opaque{"mylib::f", "default", arguments}, Opaque{"relu", "out", {}}, Opaque{"relu", "default", arguments}}) {
      std::vector<Operand> operands{a};
      const AnyOp op = table.bind(call, operands);
      CHECK(op.as<Opaque>() == call);
      CHECK_FALSE(op.flops({}));
    }
  }
  SECTION("an attribute of the wrong type is named") {
    std::vector<Operand> operands{a};
    CHECK_THROWS_WITH(table.bind({"softmax", "int", {{"self", OperandRange{0}}, {"dim", Scalar(0.5)}}}, operands),
                      says("'dim' must be an integer"));
  }
}

}  // namespace
}  // namespace metafx
