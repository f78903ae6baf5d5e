"""A group replica that is being made when its template is edited."""

from coppice.sandbox.proxy import matching
from coppice.sandbox.soak.model import Shape
from tests.support.user import image_of, uids
from tests.support.waiting import eventually

HEADER = {"apiVersion": "grove.io/v1alpha1", "kind": "PodCliqueSet"}


async def test_a_replica_made_across_an_edit_is_replaced_whole(proxied, user, proxy):
    shape = Shape.initial("elm")
    old = await user.run(HEADER | shape.manifest(), 10)
    creates = matching("POST", "podcliques")
    edit = shape.with_version("work", 2)

    def is_old_worker(request):
        return creates(request) and "work-2-worker" in str(request.body) and "work:1" in str(request.body)

    async def image(hostname):
        pod = (await user.pods()).get(hostname)
        assert pod
        return image_of(pod)

    proxy.inject(is_old_worker, status=503)
    proxy.inject(matching("PATCH", "podcliques", name="elm-0-work-2-leader"), status=503)
    proxy.inject(matching("PATCH", "podcliques", name="elm-0-work-2-worker"), status=503)
    await user.kubectl("scale", "pcsg/elm-0-work", "--replicas=3")
    assert await eventually(lambda: image("elm-0-work-2-leader-0")) == "example.com/work:1"
    await user.apply(HEADER | edit.manifest())
    for index in range(2):
        hostname = f"elm-0-work-2-worker-{index}"
        assert await eventually(lambda hostname=hostname: image(hostname)) == "example.com/work:2"
    mixed = {name: pod for name, pod in (await user.pods()).items() if "work-2" in name}
    proxy.clear()

    new = await user.ready(13, unlike=mixed | {name: pod for name, pod in old.items() if "work" in name})
    assert {image_of(pod) for name, pod in new.items() if "work" in name} == {"example.com/work:2"}
    untouched = {name: uid for name, uid in uids(old).items() if "work" not in name}
    assert untouched.items() <= uids(new).items()
