"""Stage 3: weights are there when they are used and gone otherwise, or an error says why."""

import copy
import io

import torch
import torch.distributed as dist
from torch import nn

import muster
from cases.registry import case
from cases.training import SGD, compare, compare_16_bit
from muster.zero import GatheredParameters
from muster.zero.portion import is_absent
from support import awkward, toy
from support.driving import (
    N_RANKS,
    RANK,
    assert_follows,
    configure,
    gathered,
    my_batches,
    raises,
    start,
    train,
)

OFFLOADS = ("params", "params+cpu", "params+disk")


def both(make_middle, offload=False, **zero):
    config = configure(3, offload, optimizer=("SGD", SGD), zero=zero)
    engine = muster.initialize(model=awkward.Frame(make_middle, seed=RANK), config=config)[0]
    plain = awkward.Frame(make_middle).to(engine.device)
    return engine, plain, torch.optim.SGD(plain.parameters(), **SGD)


def follow(engine, plain, optimizer, n_updates=3, after_update=None):
    expected = toy.train_plainly(plain, optimizer, n_updates, 2, N_RANKS, 0.5, after_update)
    assert_follows(train(engine, n_updates, after_update=after_update), expected, weights=1e-5)


def count_whole(model):
    """The elements of sharded parameters that are whole just now."""
    return sum(p.numel() for p in model.parameters() if p.numel() > 100 and not is_absent(p))


@case(ranks=(1, 2, 3), offload=OFFLOADS)
def offloaded_weights(offload):
    compare("AdamW", stage=3, offload=offload, n_updates=3)


@case(offload=OFFLOADS)
def offloaded_weights_in_bf16(offload):
    compare_16_bit("bf16", "SGD", stage=3, offload=offload, bf16={"enabled": True})


@case(name=("Lamb", "RMSprop"), offload=(False, "params"))
def other_optimizers_at_stage_3(name, offload):
    compare(name, stage=3, n_steps=1, offload=offload)


@case(kind=tuple(awkward.MIDDLES), double=False)
def awkward_uses_of_weights(kind):
    # So low a ceiling makes a block of each module, and nothing is fetched early by luck.
    follow(*both(awkward.MIDDLES[kind], stage3_max_live_parameters=2))


@case(ranks=(3,), kind=("Attention", "ReentersARegion", "Differentiates", "Adapted"), double=False)
def awkward_uses_with_prefetching(kind):
    follow(*both(awkward.MIDDLES[kind]))


@case(offload=(False, "params"))
def a_change_made_in_forward_is_kept(offload):
    follow(*both(awkward.ChangesItsWeights, offload), n_updates=2)


class _Squares(torch.autograd.Function):
    @staticmethod
    def forward(context, weight):
        context.save_for_backward(weight)
        return weight.square().sum()

    @staticmethod
    def backward(context, grad):
        return 2 * grad * context.saved_tensors[0]


@case(how=("plainly", "fused", "gathered", "afterwards"), double=False)
def the_scripts_loss_may_use_a_weight(how):
    class Penalised(awkward.Frame):
        def forward(self, tokens):
            return super().forward(tokens) + self.layers[1].extra + penalty(self)

    def penalty(model):
        weight = model.layers[0].up.weight
        with GatheredParameters(weight, enabled=how == "gathered"):
            return 0.1 * (_Squares.apply(weight) if how == "fused" else weight.square().sum())

    class Aside(awkward.KeepsALoss):
        run = awkward.Middle.run

    def add_terms(_, loss):
        terms = engine.layers[1].extra + penalty(engine)
        if how != "afterwards":
            return loss + terms
        engine.backward(loss, retain_graph=True)
        return terms

    engine = both(Aside)[0]
    plain = Penalised(Aside).to(engine.device)
    optimizer = torch.optim.SGD(plain.parameters(), **SGD)
    expected = toy.train_plainly(plain, optimizer, 2, 2, N_RANKS, 0.5)
    found = train(engine, 2, add_terms)
    torch.testing.assert_close(found.weights, expected.weights, atol=1e-5, rtol=0)
    assert count_whole(engine) == 0


@case(double=False)
def another_model_may_learn_through_a_sharded_one():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(*(toy.Block() for _ in range(3)))

    engine, seen = start(make(), stage=3, optimizer=None), []
    plain = make().to(engine.device)
    for _ in range(3):
        x, y = (torch.eye(toy.WIDTH, device=engine.device, requires_grad=True) for _ in range(2))
        x.register_hook(lambda _: seen.append(count_whole(engine)))
        engine(x).square().sum().backward()
        plain(y).square().sum().backward()
        assert torch.equal(x.grad, y.grad)
    assert (max(seen), count_whole(engine)) == (2 * 51 * toy.WIDTH, 0)


@case(prefetch=(0, 5e7), double=False)
def only_the_block_in_use_is_whole(prefetch):
    model = toy.Toy(route=(0, 1, 2, 3, 4))
    engine = start(model, stage=3, zero={"stage3_prefetch_bucket_size": prefetch})
    seen, slabs = [], engine._executor.weights.slabs

    def look(*_):
        occupied = sum(slab.untyped_storage().nbytes() > 0 for slab in slabs)
        seen.append((count_whole(model.blocks), occupied))

    def watch(_, __, out):
        look()
        out.register_hook(look)

    for block in model.blocks:
        block.up.register_forward_hook(watch)
    train(engine, 2)
    look()
    (_, n_resident), steady = seen.pop(), seen[-10:]
    assert count_whole(model) == 0
    assert {n_elems for n_elems, _ in seen} == {2 * 51 * toy.WIDTH}
    # The root's own slab, the block's, and with prefetching the next.
    assert max(occupied for _, occupied in steady) - n_resident >= (3 if prefetch else 2)
    assert max(occupied for _, occupied in seen) - n_resident <= (4 if prefetch else 2)


@case(reentrant=(None, False, True), double=False)
def backward_lets_go_of_weights_and_gradients_as_it_goes(reentrant):
    model = toy.Toy(route=(0, 1, 2, 3, 4), reentrant=reentrant)
    engine, held = start(model, stage=3), []
    pieces = engine._executor._gradients._held

    def look(_):
        held.append(max(sum(map(len, pieces.values())), count_whole(model.blocks)))

    model.blocks[1].norm.weight.register_hook(look)
    train(engine, 1)
    # A forward whose result is dropped makes it look as if each block had another use to come.
    engine(my_batches(engine, 0)[0])
    train(engine, 1)
    assert max(held) < 2 * 2 * 51 * toy.WIDTH


@case(ranks=(3,), reentrant=(None, False, True), key=("classes",), double=False)
@case(reentrant=(None,), key=("names", "name_suffixes"), double=False)
def ranks_may_differ_inside_a_leaf(reentrant, key):
    value = {"classes": "Router", "names": "layers.1", "name_suffixes": "s.1"}[key]
    follow(*both(lambda: awkward.Router(reentrant), leaf_module={key: [value]}))


@case(double=False)
def a_leaf_that_does_not_exist_is_refused():
    with raises("leaf_module.names has 'layers.9'"):
        both(awkward.Router, leaf_module={"names": ["layers.9"]})


@case(
    ranks=(2, 3), n_updates=(0, 2), route=((1, 0, 2), (0, 3, 2), (0, 1), (0, 1, 2, 2)), double=False
)
def ranks_on_different_paths_are_told(n_updates, route):
    engine, plain, optimizer = both(awkward.Steered)
    if n_updates:
        train(engine, n_updates)
    engine.layers[1].route = route if RANK == N_RANKS - 1 else (0, 1, 2)
    with raises(
        r"ranks differ: what follows .* module layers\.1.* is .*module layers\.1.* on rank 0 on .* "
        rf"but .*module layers\.1.* on rank {N_RANKS - 1} on .*leaf_module"
    ):
        engine(my_batches(engine, 0)[0])
    assert count_whole(engine) == 0
    engine.layers[1].route = (0, 1, 2)
    expected = toy.train_plainly(plain, optimizer, n_updates + 2, 2, N_RANKS, 0.5)
    found = train(engine, 2, first=n_updates)
    torch.testing.assert_close(found.weights, expected.weights, atol=1e-5, rtol=0)


@case(double=False)
def an_extra_forward_on_one_rank_is_told():
    engine = both(awkward.Steered)[0]
    train(engine, 2)
    loss = engine(my_batches(engine, 0)[0])
    with raises(r"is engine\.backward\(\) on rank 0 .* but a call of the model on rank 1"):
        engine(my_batches(engine, 0)[1]) if RANK else engine.backward(loss)


@case(ranks=(3,), offload=(False, "params"))
def all_ranks_may_change_their_path_together(offload):
    def steer(update, model, _):
        model.layers[1].route = [(0, 1, 2), (3, 0), (3, 0), (3, 0, 3, 1), (3,), ()][update]

    follow(*both(awkward.Steered, offload), n_updates=6, after_update=steer)


@case(where=("forward", "backward"), n_failing=(1, 2), double=False)
def an_exception_leaves_the_engine_usable(where, n_failing):
    def fail(*_):
        if is_failing and n_failing > RANK:
            raise KeyError("made up")

    def watch(_, __, out):
        fail() if where == "forward" else out.register_hook(fail)

    engine, plain, optimizer = both(awkward.Steered)
    engine.layers[1].parts[1].register_forward_hook(watch)
    is_failing = False
    train(engine, 2)
    is_failing = True
    # Where only one rank fails in backward, it too hears that the ranks differ.
    is_own = n_failing > RANK and (where == "forward" or n_failing == N_RANKS)
    with raises(*(("made up", KeyError) if is_own else ("ranks differ",))):
        engine.backward(engine(my_batches(engine, 0)[0]))
    is_failing = False
    engine.zero_grad()
    expected = toy.train_plainly(plain, optimizer, 4, 2, N_RANKS, 0.5)
    torch.testing.assert_close(
        train(engine, 2, first=2).weights, expected.weights, atol=1e-5, rtol=0
    )


@case(ranks=(1, 3), offload=(False, "params"))
def a_sharded_engine_without_an_optimizer_evaluates(offload):
    engine = start(toy.Toy(seed=RANK), stage=3, offload=offload, optimizer=None)
    plain, tokens = toy.Toy().to(engine.device), my_batches(engine, 0)[0]
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad) * 2:
        with mode():
            assert engine(tokens) == plain(tokens)
            assert torch.equal(engine.embed(tokens), plain.embed(tokens))
        assert count_whole(engine) == 0 or N_RANKS == 1


@case()
def absent_weights_are_described_but_never_read():
    engine = start(stage=3)
    weight, plain = engine.embed.weight, toy.Toy()
    assert isinstance(weight, nn.Parameter)
    assert (weight.shape, weight.dtype) == (plain.embed.weight.shape, torch.float32)
    assert "Sharded parameter of shape (37, 24)" in str(weight)
    state = engine.module.to(engine.device).float().state_dict()
    assert {n: t.shape for n, t in state.items()} == {
        n: t.shape for n, t in plain.state_dict().items()
    }
    for use in (
        lambda: weight.sum(),
        lambda: weight.data.tolist(),
        lambda: weight.detach().cpu().numpy(),
        lambda: weight.data.zero_(),
        lambda: torch.cat([plain.embed.weight, weight]),
        lambda: torch.save(state, io.BytesIO()),
        lambda: copy.deepcopy(engine.module),
        lambda: engine.module.half(),
    ):
        with raises(r"parameter \S+ is sharded.*GatheredParameters"):
            use()


@case(how=("modifier", "alike", "load"), offload=(False, "params+cpu", "disk"))
def edits_of_sharded_weights_take_effect(how, offload):
    def edit(update, model, _):
        if how == "load":
            model.load_state_dict(toy.Toy(seed=5).state_dict())
            return
        is_engine = model is engine.module
        source = 1 if how == "modifier" and is_engine else None
        with (
            GatheredParameters(params := [model.embed.weight, model.gain], source),
            torch.no_grad(),
        ):
            for param in params if source in (None, RANK) else ():
                (param if source is None else param.data).mul_(0.5)

    engine = start(stage=3, offload=offload, optimizer=("SGD", SGD))
    plain = toy.Toy().to(engine.device)
    expected = toy.train_plainly(
        plain, torch.optim.SGD(plain.parameters(), **SGD), 2, 2, N_RANKS, 0.5, edit
    )
    assert_follows(train(engine, 2, after_update=edit), expected)


@case(offload=(False, "disk"))
def masters_follow_an_edit_of_sharded_bf16_weights(offload):
    engine = start(stage=3, offload=offload, bf16={"enabled": True}, optimizer=("SGD", {"lr": 0}))
    with GatheredParameters(weight := engine.blocks[1].up.weight, modifier_rank=0):
        weight.data.fill_(RANK + 3)
    assert (train(engine, 1).weights["blocks.1.up.weight"] == 3).all()


@case()
def gathered_weights_can_be_saved_copied_and_run_by_one_rank():
    engine, plain = start(stage=3), toy.Toy()
    tokens, file = my_batches(engine, 0)[0], io.BytesIO()
    loss = engine(tokens)
    with GatheredParameters(engine.parameters()), GatheredParameters(engine.embed.weight):
        twin, state = copy.deepcopy(engine.module), engine.module.state_dict()
        if RANK == 0:
            torch.save(engine.module, file)
            assert engine(tokens) == loss
        with raises("inside muster.zero.GatheredParameters"):
            engine.backward(loss)
    engine.zero_grad()
    torch.testing.assert_close(state, plain.state_dict(), atol=0, rtol=0, check_device=False)
    # Reading has not spoilt the graph.
    engine.backward(loss)
    engine.step()
    engine.backward(engine(tokens))
    engine.step()
    assert count_whole(engine) == 0
    assert twin(tokens) == loss


@case()
def mistakes_in_gathering_are_named():
    engine = start(stage=3)
    with (
        raises(r"blocks\.0\.up\.weight .* on rank 0 .* blocks\.1\.up\.weight"),
        GatheredParameters(engine.blocks[RANK].up.weight),
    ):
        pass
    with raises("modifier_rank is 2; use None, or 0 to 1"):
        GatheredParameters(engine.embed.weight, 2)
    with raises(r"embed\.weight has become \(3,\)"), GatheredParameters(engine.embed.weight):
        engine.embed.weight.data = torch.zeros(3, device=engine.device)
    assert engine.embed.weight.shape == (toy.VOCABULARY, toy.WIDTH)


@case(stage=(1, 3))
def a_sharded_model_can_move_on_to_another_engine(stage):
    first = start(stage=3)
    weights = train(first, 1).weights
    second = start(first.module, stage=stage)
    torch.testing.assert_close(toy.Record().finish(second.module).weights, weights, atol=0, rtol=0)
    with raises("another engine"):
        first.backward(first(my_batches(first, 0)[0]))
    train(second, 1)


def sharding(**options):
    return muster.zero.Init(config=configure(3, **options))


@case(ranks=(1, 2, 3), stage=(2, 3), offload=(False, "params"))
def a_model_built_sharded_is_rank_0s(stage, offload):
    with sharding(offload=offload):
        model = toy.Toy(seed=RANK)
    assert count_whole(model) == 0 or N_RANKS == 1
    assert model.head.weight is model.embed.weight
    engine = start(model, stage=stage, offload=offload, optimizer=("SGD", SGD))
    plain = toy.Toy().to(engine.device)
    expected = toy.train_plainly(
        plain, torch.optim.SGD(plain.parameters(), **SGD), 2, 2, N_RANKS, 0.5
    )
    assert_follows(train(engine, 2), expected)


class _Built(nn.Module):
    """Initialised late, through views, from other weights, and by copying."""

    def __init__(self, watch):
        torch.manual_seed(0)
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(6):
            self.layers.append(nn.Linear(32, 32))
            watch(self)
        view = self.layers[-1].weight.data[3]
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 4, None, False)
        view.fill_(7)
        del view
        for layer in self.layers[:3]:
            nn.init.orthogonal_(layer.weight)
            layer.weight.data[0].zero_()
            watch(self)
        self.layers[3].weight.data.copy_(self.layers[0].weight.data + self.layers[1].weight.t())
        self.register_buffer("product", (self.layers[3].weight @ self.layers[2].weight).detach())
        self.twin = nn.Parameter(self.layers[0].weight.data)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 128))
        self.layers[4].weight.data = torch.ones(40, 32)


@case(ranks=(2, 3))
def constructors_may_do_as_they_like():
    whole = []
    with sharding():
        model = _Built(lambda built: whole.append(count_whole(built)))
    assert max(whole) == 32 * 32
    assert count_whole(model) == 0
    expected = _Built(id).state_dict()
    with GatheredParameters(model.parameters()):
        torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    assert type(copy.deepcopy(nn.Parameter(torch.ones(200)))) is nn.Parameter


@case()
def init_casts_and_loads():
    with sharding(bf16={"enabled": True}), muster.zero.Init():
        model, _ = nn.Linear(32, 32), nn.Linear(32, 32)
        model(torch.ones(32))
    assert {param.dtype for param in model.parameters()} == {torch.bfloat16}
    assert is_absent(model.half().weight)
    assert model.weight.dtype is torch.float16
    with raises("Linear.weight is sharded"):
        model(torch.ones(32))
    with GatheredParameters(model.parameters(), modifier_rank=1):
        for param in model.parameters() if RANK == 1 else ():
            param.data.fill_(2)
    engine = start(model, stage=3, bf16={"enabled": True})
    ones = torch.ones(32, dtype=torch.bfloat16, device=engine.device)
    assert gathered(engine(ones).detach().float()).unique().tolist() == [66]


@case()
def init_does_nothing_when_it_is_not_wanted():
    for context in (muster.zero.Init(enabled=False), muster.zero.Init(config=configure(2))):
        with context:
            assert not is_absent(nn.Linear(400, 400).weight)
    with muster.zero.Init():
        large, small = nn.Linear(400, 400), nn.Linear(300, 300)
    assert (is_absent(large.weight), is_absent(small.weight)) == (True, False)
    small.twin = nn.Parameter(large.weight.data)
    with raises("parameter twin was made from a sharded one"):
        start(small, stage=3)


@case()
def ranks_that_build_different_models_are_told():
    with raises(r"Linear.weight \[32, 32\] on rank 0 .* \[33, 32\] on rank 1"), sharding():
        nn.Sequential(nn.Linear(32, 32 + RANK), nn.Linear(32, 32))
    dist.barrier()
    assert not is_absent(nn.Linear(32, 32).weight)
