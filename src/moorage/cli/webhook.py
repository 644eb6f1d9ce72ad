"""`moorage webhook`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.flag_values import listen_address
from moorage.cli.options import Kubeconfig
from moorage.views.logs import log_to_standard_error


def webhook(
    tls_cert_file: Annotated[
        Path, typer.Option(metavar="FILE", help="Its certificate in PEM. A renewed one needs no restart.")
    ],
    tls_private_key_file: Annotated[Path, typer.Option(metavar="FILE", help="The certificate's key.")],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve /mutate, /validate and /healthz.")
    ] = "127.0.0.1:8443",
    runtime_class: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="For a sharer that names none. Empty: none. auto: the GPU Operator's, or else nvidia.",
        ),
    ] = "nvidia",
    hami_core_image: Annotated[
        str, typer.Option(metavar="IMAGE", help="Enforce shares with the HAMi-core library from this image.")
    ] = "",
    kubeconfig: Kubeconfig = None,
) -> None:
    """Serve the admission webhook that GPU fractions need. The Helm chart runs it.

    Example:
      moorage webhook --listen :8443 --tls-cert-file tls.crt --tls-private-key-file tls.key
    """
    import uvloop

    from moorage.agents.webhook import Mutator, serve
    from moorage.kube.config import load_config
    from moorage.objects.gpu_operator import AUTO

    log_to_standard_error()
    cluster = load_config(kubeconfig) if runtime_class == AUTO else None
    mutator = Mutator(runtime_class, hami_core_image)
    uvloop.run(serve(*listen_address(listen), tls_cert_file, tls_private_key_file, mutator, cluster))
