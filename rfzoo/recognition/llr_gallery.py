"""Building galleries that score by log-likelihood ratio against device templates."""

import math
from dataclasses import dataclass, field, replace
from itertools import islice

import keras
import numpy as np

from rfzoo.data import Snapshots
from rfzoo.errors import UserError
from rfzoo.features.likelihood_ratio import GALLERY_FORMAT_VERSION
from rfzoo.layers.gallery import GalleryEvidence
from rfzoo.recognition.cohort import build_fingerprint_model, compute_transient_free_features
from rfzoo.recognition.enrollment_options import (
    DEFAULT_FALSE_ACCEPT_RATE,
    EnrollmentOptions,
    create_empty_cohort_error,
)
from rfzoo.recognition.error_estimates import add_error_estimates
from rfzoo.recognition.feature_extraction import FINGERPRINT_LAYER_NAME, FeatureExtractor
from rfzoo.recognition.gallery import GalleryIndex, get_address_entry, is_access_point
from rfzoo.recognition.metadata import LlrDevice, LlrGalleryMetadata
from rfzoo.recognition.session_extraction import SessionExtractor
from rfzoo.recognition.templates import (
    DriftPrior,
    SessionStatistics,
    build_templates,
    sample_probes,
)
from rfzoo.recognition.thresholds import (
    DeviceStatistics,
    assess_devices,
    select_false_accept_thresholds,
    select_false_reject_thresholds,
)
from rfzoo.saving import attach_model_card, find_layer, get_model_card
from rfzoo.utils.clustering import partition_indices

# Clients send trigger-based packets at their access point's CFO. It is therefore accepted only if
# the other features favour it over all other devices by these odds.
_ACCESS_POINT_HARDWARE_LOG_ODDS = math.log(4)
_UNRESTRICTED_LOG_ODDS = -1e6


@dataclass(frozen=True)
class _GalleryContents:
    """A gallery's metadata, and the statistics that its layer stores, by name."""

    metadata: LlrGalleryMetadata
    devices: dict[str, DeviceStatistics] = field(default_factory=dict)
    cohort: dict[str, SessionStatistics] = field(default_factory=dict)
    overheard: dict[str, SessionStatistics] = field(default_factory=dict)


def _read_contents(layer: GalleryEvidence, metadata: LlrGalleryMetadata) -> _GalleryContents:
    template_values, _, _, session_values, *population_weights = layer.get_weights()
    probes = population_weights[-1] if population_weights else sample_probes(session_values)
    infos = [info for device in metadata.devices.values() for info in device.sessions]
    infos += [*metadata.cohort.values(), *metadata.overheard.values()]
    sessions = map(SessionStatistics.from_info, session_values, probes, infos)
    template_iterator = iter(template_values)
    devices = {}
    for name, device in metadata.devices.items():
        device_sessions = list(islice(sessions, len(device.sessions)))
        templates = [
            SessionStatistics.from_info(next(template_iterator), device_sessions[0].probes, info)
            for info in device.templates
        ]
        devices[name] = DeviceStatistics(templates, device_sessions)
    cohort = {name: next(sessions) for name in metadata.cohort}
    overheard = {name: next(sessions) for name in metadata.overheard}
    return _GalleryContents(metadata, devices, cohort, overheard)


def _check_new_sessions(
    name: str, new_sessions: list[SessionStatistics], stored_sessions: list[SessionStatistics]
) -> None:
    for session in new_sessions:
        if any(session.is_duplicate_of(stored) for stored in stored_sessions):
            raise UserError(
                "recording_already_enrolled",
                "{device!r} is already enrolled from the recording {recording!r}.",
                device=name,
                recording=session.recording,
            )


def _describe_device(
    statistics: DeviceStatistics, packet_count: int, origin: str, existing: LlrDevice | None
) -> LlrDevice:
    """Create a device's record. `packet_count` and `origin` describe only the new packets."""
    retained_fields = {}
    if existing is not None:
        packet_count += existing.packet_count + existing.excluded_packet_count
        origin = "simulated" if existing.origin == "simulated" else origin
        retained_fields = existing.to_dict()
    enrolled_count = sum(session.packet_count for session in statistics.sessions)
    device = LlrDevice(
        packets=enrolled_count,
        left_out=packet_count - enrolled_count,
        origin=origin,
        modes=[template.to_device_template() for template in statistics.templates],
        recordings=[session.to_session_info() for session in statistics.sessions],
    )
    return LlrDevice.model_validate(retained_fields | device.to_dict())


def _add_devices(
    contents: _GalleryContents,
    extractor: FeatureExtractor,
    data: Snapshots,
    options: EnrollmentOptions,
) -> _GalleryContents:
    metadata = contents.metadata
    drift = DriftPrior(extractor.fingerprint_weights.shape_drift_variance, metadata.drift_hz)
    source = SessionExtractor(extractor, data, drift)
    records = dict(metadata.devices)
    devices = dict(contents.devices)
    cfos_hz = dict(metadata.device_cfos_hz)
    device_indices = partition_indices(data.transmitter.codes)
    for name, indices in zip(data.transmitter.names, device_indices, strict=True):
        existing = records.get(name) if options.extend else None
        stored_sessions = devices[name].sessions if existing else []
        new_sessions, packet_count = source.compute_device_sessions(name, indices)
        _check_new_sessions(name, new_sessions, stored_sessions)
        devices[name] = DeviceStatistics(
            *build_templates(name, stored_sessions + new_sessions, drift)
        )
        record = _describe_device(devices[name], packet_count, data.origin, existing)
        if name in options.extras:
            record = record.copy_with(extras={**record.extras, **options.extras[name]})
        records[name] = record
        if existing is None:
            cfo_hz = source.estimate_stored_cfo(name, indices, devices[name].templates[0])
            cfos_hz |= {} if cfo_hz is None else {name: cfo_hz}
    receivers = sorted({*metadata.receivers, *data.receiver.names})
    metadata = metadata.copy_with(devices=records, device_cfos_hz=cfos_hz, receivers=receivers)
    return replace(contents, metadata=metadata, devices=devices)


def _update_impostors(
    contents: _GalleryContents, extractor: FeatureExtractor, options: EnrollmentOptions
) -> _GalleryContents:
    """Replace the cohort, add the overheard senders, and drop from both whatever is enrolled."""
    enrolled_names = set(contents.metadata.devices)
    for device in contents.metadata.devices.values():
        enrolled_names.update(get_address_entry(device).get("randomized", ()))
    drift = DriftPrior(extractor.fingerprint_weights.shape_drift_variance)

    def compute_sessions(data: Snapshots) -> dict[str, SessionStatistics]:
        return SessionExtractor(extractor, data, drift).compute_impostor_sessions(enrolled_names)

    cohort = contents.cohort
    if options.cohort is not None:
        cohort = compute_sessions(options.cohort)
        if not cohort:
            raise create_empty_cohort_error(options.cohort)
    overheard = dict(contents.overheard)
    if options.overheard is not None:
        overheard |= compute_sessions(options.overheard)
    cohort = {name: each for name, each in cohort.items() if name not in enrolled_names}
    excluded_names = enrolled_names | cohort.keys()
    overheard = {name: each for name, each in overheard.items() if name not in excluded_names}
    return replace(contents, cohort=cohort, overheard=overheard)


class LlrGalleryBuilder:
    """The `GalleryBuilder` for raw 802.11 preambles, on an embedding model or an LLR gallery."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        card = get_model_card(model)
        layer = find_layer(model, GalleryEvidence)
        if layer is None:
            empty_metadata = LlrGalleryMetadata.create_empty(model.name, card)
            self.metadata = empty_metadata.copy_with(
                max_false_accept_rate=DEFAULT_FALSE_ACCEPT_RATE
            )
            self._contents = _GalleryContents(self.metadata)
        else:
            self.metadata = LlrGalleryMetadata.from_card(card)
            self._contents = _read_contents(layer, self.metadata)

    def add_devices(self, data: Snapshots, options: EnrollmentOptions) -> keras.Model:
        """Build the gallery with the labelled devices of `data` added, replaced or extended."""
        card = get_model_card(self._model).copy_with()
        model = attach_model_card(build_fingerprint_model(self._model), card)
        extractor = FeatureExtractor(model)
        contents = replace(self._contents, metadata=_apply_options(self.metadata, options))
        contents = _add_devices(contents, extractor, data, options)
        return _assemble_gallery(extractor, _update_impostors(contents, extractor, options))

    def remove_devices(self, names: list[str], options: EnrollmentOptions) -> keras.Model:
        """Build the gallery without the devices in `names`."""
        extractor = FeatureExtractor(self._model)
        metadata = _apply_options(self.metadata, options).drop_devices(names)
        contents = replace(self._contents, metadata=metadata)
        return _assemble_gallery(extractor, _update_impostors(contents, extractor, options))


def _apply_options(metadata: LlrGalleryMetadata, options: EnrollmentOptions) -> LlrGalleryMetadata:
    if options.drift_hz is not None:
        metadata = metadata.copy_with(drift_hz=options.drift_hz)
    if options.false_accept_rate is None and options.false_reject_rate is None:
        return metadata
    return metadata.copy_with(
        max_false_accept_rate=options.false_accept_rate,
        false_reject_rate=options.false_reject_rate,
    )


def _assemble_gallery(extractor: FeatureExtractor, contents: _GalleryContents) -> keras.Model:
    """Set the thresholds, and add the gallery layer and the card to the extractor's model."""
    model = extractor.model
    metadata = contents.metadata.copy_with(
        format_version=GALLERY_FORMAT_VERSION,
        cohort={name: each.to_session_info() for name, each in contents.cohort.items()},
        overheard={name: each.to_session_info() for name, each in contents.overheard.items()},
    )
    devices = [contents.devices[name] for name in metadata.devices]
    impostors = contents.cohort | contents.overheard
    risks = assess_devices(
        devices,
        list(impostors.values()),
        extractor.fingerprint_weights.cohort,
        compute_transient_free_features(extractor),
    )
    if metadata.false_reject_rate is not None:
        thresholds = select_false_reject_thresholds(risks, metadata.false_reject_rate)
    else:
        assert metadata.max_false_accept_rate is not None
        thresholds = select_false_accept_thresholds(risks, metadata.max_false_accept_rate)

    sessions = [session for device in devices for session in device.sessions]
    sessions += impostors.values()
    min_hardware_log_odds = [
        _ACCESS_POINT_HARDWARE_LOG_ODDS if is_access_point(device) else _UNRESTRICTED_LOG_ODDS
        for device in metadata.devices.values()
    ]
    weights = [
        np.array([template.values for device in devices for template in device.templates]),
        thresholds,
        np.array([risk.false_accept_curves for risk in risks]),
        np.array([session.values for session in sessions]),
        np.concatenate([risk.shared_fractions for risk in risks]),
        np.array(min_hardware_log_odds),
        np.array([session.probes for session in sessions]),
    ]
    template_counts = [len(device.templates) for device in devices]
    layer = GalleryEvidence(template_counts, len(sessions), name="gallery")
    scores = layer(model.get_layer(FINGERPRINT_LAYER_NAME).output)
    layer.set_weights(weights)

    def build_model(metadata: LlrGalleryMetadata) -> keras.Model:
        card = get_model_card(model).copy_with(
            classes=list(metadata.devices),
            origin=metadata.origin,
            threshold=0.0,
            provenance=metadata.to_json(),
        )
        return keras.Model(model.inputs[0], card(scores), name=model.name)

    # The error estimates need a working gallery, and are then stored in its card.
    gallery = GalleryIndex(build_model(metadata))
    return build_model(add_error_estimates(gallery, devices, impostors, risks))
