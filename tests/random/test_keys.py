"""The cipher, and keys of both kinds under every transform. Expected numbers were recorded from JAX."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, config, dtypes, explain, jit, lax, make_ir, random, vmap
from tracejit.random.threefry import encipher

SPLIT = [[1832780943, 270669613], [64467757, 2916123636], [2465931498, 255383827]]


@pytest.mark.parametrize("run", [encipher, jit(encipher)])
def test_the_cipher(run):
    key = np.array([[0, 0xFFFFFFFF, 0x13198A2E], [0, 0xFFFFFFFF, 0x03707344]], np.uint32)
    counter = np.array([[0, 0xFFFFFFFF, 0x243F6A88], [0, 0xFFFFFFFF, 0x85A308D3]], np.uint32)
    expected = [[0x6B200159, 0x1CB996FC, 0xC4923A9C], [0x99BA4EFE, 0xBB002BE7, 0x483DF7A0]]
    assert [x.tolist() for x in run(tuple(key), tuple(counter))] == expected


@pytest.mark.parametrize("transform", [lambda f: f, jit])
@pytest.mark.parametrize("make", [random.key, random.PRNGKey])
def test_split_and_fold_in_keep_the_kind_of_key(transform, make):
    def derive(seed, data):
        key = make(seed)
        _, second = random.split(key)
        return key, random.split(key, 3), second, random.fold_in(key, data)

    keys = transform(derive)(42, 2)
    assert [random.key_data(x).tolist() for x in keys] == [[0, 42], SPLIT, SPLIT[1], SPLIT[2]]
    assert {dtypes.issubdtype(x.dtype, dtypes.prng_key) for x in keys} == {make is random.key}


@pytest.mark.parametrize("transform", [lambda f: f, jit])
def test_every_bit_of_a_seed_and_of_data_counts(transform):
    derive = transform(lambda n: (random.PRNGKey(n), random.fold_in(random.PRNGKey(42), n)))
    for n, words in [
        (2**40, [256, 0]),
        (2**32 + 7, [1, 7]),
        (-(2**40), [2**32 - 256, 0]),
        (-(2**31) - 1, [2**32 - 1, 2**31 - 1]),
        (np.uint64(2**64 - 1), [2**32 - 1, 2**32 - 1]),
        (-1, [0, 2**32 - 1]),
        (np.int8(-2), [0, 2**32 - 2]),
    ]:
        folded = encipher(np.array([[0], [42]], np.uint32), np.array(words, np.uint32)[:, None])
        assert [x.tolist() for x in derive(n)] == [words, np.ravel(folded).tolist()]


def test_integers_past_64_bits_give_different_keys():
    numbers = [0, 5, 2**64, 2**64 + 5, 2**70 + 5, -(2**70) + 5, 2**200, -(2**63) - 1, 2**63 - 1]
    for derive in (random.PRNGKey, lambda n: random.fold_in(random.PRNGKey(0), n)):
        assert len({tuple(derive(n).tolist()) for n in numbers}) == len(numbers)


def test_32_bit_mode_keeps_the_low_bits_of_a_seed():
    with config.override(narrow_inputs=True):
        assert random.PRNGKey(2**32 + 7).tolist() == [0, 7]


def test_wrapping_undoes_key_data():
    keys = random.split(random.key(0), (2, 3))
    data = random.key_data(keys)
    assert (keys.shape, data.shape, data.dtype) == ((2, 3), (2, 3, 2), np.uint32)
    assert (random.wrap_key_data(np.asarray(data)) == keys).all()
    assert random.split(keys[0, 0], 0).shape == (0,)


@pytest.mark.parametrize("make", [random.key, random.PRNGKey])
def test_keys_in_vmap_loops_and_branches(make):
    def draw(key):
        return random.bits(key, (3,))

    def step(key, _):
        key, own = random.split(key)
        return key, draw(own)

    def run(keys):
        mapped = vmap(draw)(keys), lax.map(draw, keys)
        folded = vmap(lambda n: draw(random.fold_in(make(1), n)))(tnp.arange(20))
        chains = vmap(lambda key: lax.scan(step, key, length=2)[1])(keys)
        picked = lax.cond(mapped[0][0, 0] >= 0, lambda: keys[3], lambda: keys[4])
        return (*mapped, folded), chains, draw(picked), vmap(lambda seed: draw(make(seed)))(tnp.arange(3))

    keys = random.split(make(1), 20)
    plain = [draw(key).tolist() for key in keys]
    for same, chains, picked, seeded in (run(keys), jit(run)(keys)):
        assert [x.tolist() for x in same] == [plain] * 3
        assert chains[:, 1].tolist() == [step(step(key, None)[0], None)[1].tolist() for key in keys]
        assert picked.tolist() == plain[3]
        assert seeded[2].tolist() == draw(make(2)).tolist()


def test_eager_blocks_and_compiled_threads_agree():
    def draw(key):
        return random.bits(key, (301, 333))

    np.testing.assert_array_equal(draw(random.key(3)), jit(draw)(random.key(3)))


def test_a_draw_is_one_equation_and_fuses_into_its_consumer():
    key, x = random.key(0), ShapeDtypeStruct((300, 200), np.float32)
    assert len(make_ir(lambda key: random.bits(key, (5,)))(key).equations) == 1
    compiled = explain(lambda x, key: x * tnp.exp(random.normal(key, x.shape)), x, key)
    assert len(compiled.kernels) == 1 and compiled.peak_bytes < 1.1 * 4 * x.size


def test_positions_past_32_bits():
    function = jit(lambda key: random.bits(key, (2**32 + 8,))[2**32 + 5])
    assert explain(function, random.key(42)).peak_bytes < 1000
    found = function(random.key(42))
    x, y = encipher(np.array([[0], [42]], np.uint32), np.array([[1], [5]], np.uint32))
    assert found == (x ^ y)[0]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: random.key(1.5), TypeError, "integer scalar as the seed"),
        (lambda: random.key(np.arange(2)), TypeError, "Use vmap"),
        (lambda: random.key(0, impl="rbg"), ValueError, "threefry2x32"),
        (lambda: random.normal(0), TypeError, r"random.normal: expected a key.*random.key\(seed\)"),
        (
            lambda: random.split(random.split(random.key(0))),
            ValueError,
            r"one key, but got keys of shape \(2,\)",
        ),
        (lambda: random.split(random.key(0), -1), ValueError, "not negative"),
        (lambda: random.fold_in(random.key(0), 0.5), TypeError, "integer scalar as data"),
        (lambda: random.wrap_key_data(np.zeros(3, np.uint32)), TypeError, "two uint32 words"),
        (lambda: random.key(0) + 1, TypeError, "key"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_keys_name_their_generator():
    keys = random.split(random.key(1), 3)
    assert random.key_impl(keys) == random.key_impl(random.PRNGKey(1)) == "threefry2x32"
    assert random.key_dtype() == keys.dtype and tracejit.dtypes.issubdtype(
        keys.dtype, tracejit.dtypes.extended
    )
    for impl in (random.key_impl(keys), keys.dtype):
        assert (random.wrap_key_data(random.key_data(keys), impl=impl) == random.clone(keys)).all()
    for function in (random.key_impl, random.clone):
        with pytest.raises(TypeError, match="expected a key"):
            function(np.ones(2))


def test_samplers_take_keys_of_four_words():
    def means(key):
        size = (4000,)
        draws = random.normal(key, size) ** 2, random.exponential(key, size), random.gamma(key, 1.0, size)
        return [x.mean() for x in (*draws, random.poisson(key, 1.0, size))]

    key = random.PRNGKey(3, impl="rbg")
    assert random.split(key, 3).shape == (3, 4) and random.key_impl(key) == "rbg"
    np.testing.assert_allclose(jit(means)(key), 1, atol=0.07)
    with pytest.raises(ValueError, match=r"one key, but got keys of shape \(3,\)"):
        random.bits(random.split(key, 3))
